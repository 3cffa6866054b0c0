# Humanoid locomotion (continuous; mujoco extra).
defaults:
  - _base
  - _self_

id: Humanoid-v5
