# @package _global_
steps: 199_680  # 195 rollouts
agent:
  lr: linear(1.0e-3, 0)
  normalize_observations: true
preset:
  extrinsic: {gamma: 0.95, normalize: true}
