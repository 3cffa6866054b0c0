# @package _global_
steps: 299_008  # 146 rollouts
eval: {every: 25_000}
log: {every: 5000}
agent:
  epochs: 4
  gae_lambda: 0.94
preset:
  num_envs: 16
