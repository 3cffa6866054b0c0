# Swing up a double pendulum (discrete).
defaults:
  - _base
  - _self_

id: Acrobot-v1
