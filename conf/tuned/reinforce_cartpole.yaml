# @package _global_
defaults: [_raw, _self_]
steps: 500_000
eval: {every: 25_000}
log: {every: 5000}
agent:
  lr: linear(3.0e-3, 0)
preset:
  num_envs: 4
