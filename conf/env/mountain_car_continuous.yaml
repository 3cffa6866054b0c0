# Drive out of a valley (continuous, sparse reward).
defaults:
  - _base
  - _self_

id: MountainCarContinuous-v0
