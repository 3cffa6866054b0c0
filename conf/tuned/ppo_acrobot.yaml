# @package _global_
steps: 299_008  # 146 rollouts
eval: {every: 25_000}
log: {every: 5000}
agent:
  lr: linear(1.0e-3, 0)
  normalize_observations: true
  epochs: 4
  gae_lambda: 0.94
preset:
  num_envs: 16
  extrinsic: {normalize: true}
