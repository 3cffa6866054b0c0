# @package _global_
defaults: [_raw, _self_]
steps: 499_968
eval: {every: 25_000}
log: {every: 5000}
agent:
  lr: linear(1.0e-3, 0)
