# Land between the flags (discrete; box2d extra).
defaults:
  - _base
  - _self_

id: LunarLander-v3
