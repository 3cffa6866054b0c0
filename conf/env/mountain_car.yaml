# Drive out of a valley (discrete).
defaults:
  - _base
  - _self_

id: MountainCar-v0
