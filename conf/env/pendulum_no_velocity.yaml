# Pendulum that shows only its angle (continuous; needs memory).
defaults:
  - _base
  - _self_
id: Pendulum-v1
wrappers:
  - {_target_: longrein.envs.tasks.Keep, entries: [0, 1]}
