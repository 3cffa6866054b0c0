# HalfCheetah locomotion (continuous; mujoco extra).
defaults:
  - _base
  - _self_

id: HalfCheetah-v5
