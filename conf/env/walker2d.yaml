# Walker2d locomotion (continuous; mujoco extra).
defaults:
  - _base
  - _self_

id: Walker2d-v5
