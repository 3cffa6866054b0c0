# Ant locomotion (continuous; mujoco extra).
defaults:
  - _base
  - _self_

id: Ant-v5
