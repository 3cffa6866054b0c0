# A task of ManiSkill 3, which you install yourself; env.id picks it.
defaults:
  - simulator
  - _self_

_target_: longrein.envs.ManiSkill
id: PickCube-v1
