# @package _global_
steps: 99_840  # 195 rollouts
compile: true
network: {memory: gru}
agent:
  lr: linear(2.0e-3, 0)
  gae_lambda: 0.9
preset:
  rollout: {length: 64}
  extrinsic: {gamma: 0.98}
