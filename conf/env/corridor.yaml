# Remember a cue along a corridor, and turn towards it (discrete; needs memory).
defaults:
  - _base
  - _self_
id: longrein.envs.tasks:Corridor
