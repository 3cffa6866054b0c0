# @package _global_
defaults: [_raw, _self_]
steps: 149_504  # 146 rollouts
eval: {every: 25_000}
log: {every: 5000}
agent:
  lr: linear(2.0e-3, 0)
  hidden: []
  epochs: 2
  batch_size: 128
  entropy_bonus: 0.01
preset:
  num_envs: 32
  rollout: {length: 32}
