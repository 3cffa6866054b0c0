# @package _global_
steps: 99_840  # 195 rollouts
agent:
  lr: linear(1.0e-3, 0)
  clip: linear(0.2, 0)
preset:
  rollout: {length: 64}
  extrinsic: {normalize: true}
