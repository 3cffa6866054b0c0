# @package _global_
defaults: [_raw, _self_]
steps: 199_680  # 195 rollouts
agent:
  lr: linear(1.0e-3, 0)
  epochs: 4
  entropy_bonus: 0.01
