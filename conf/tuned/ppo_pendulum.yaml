# @package _global_
steps: 199_680  # 195 rollouts
preset:
  extrinsic: {gamma: 0.95}
