# @package _global_
steps: 99_840  # 390 rollouts
agent:
  lr: linear(1.0e-3, 0)
  clip: linear(0.2, 0)
  epochs: 20
  gae_lambda: 0.8
preset:
  rollout: {length: 32}
  extrinsic: {gamma: 0.98}
