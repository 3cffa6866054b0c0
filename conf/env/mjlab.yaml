# A task of mjlab, which you install yourself; env.id picks it.
defaults:
  - simulator
  - _self_

_target_: longrein.envs.Mjlab
id: Mjlab-Velocity-Flat-Unitree-Go1
