# CartPole that shows only position and angle (discrete; needs memory).
defaults:
  - _base
  - _self_
id: CartPole-v1
wrappers:
  - {_target_: longrein.envs.tasks.Keep, entries: [0, 2]}
