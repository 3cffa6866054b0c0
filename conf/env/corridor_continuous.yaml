# The corridor with a continuous turn (needs memory).
defaults:
  - _base
  - _self_
id: longrein.envs.tasks:Corridor
kwargs: {continuous: true}
