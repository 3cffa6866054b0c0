# Swing up a pendulum (continuous).
defaults:
  - _base
  - _self_

id: Pendulum-v1
