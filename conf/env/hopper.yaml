# Hopper locomotion (continuous; mujoco extra).
defaults:
  - _base
  - _self_

id: Hopper-v5
