# Balance a pole (discrete).
defaults:
  - _base
  - _self_

id: CartPole-v1
