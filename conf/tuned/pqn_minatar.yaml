# @package _global_
defaults: [_raw, _self_]
steps: 149_504  # 146 rollouts
eval: {every: 25_000}
log: {every: 5000}
agent:
  hidden: [128]
  epochs: 2
  batch_size: 64
