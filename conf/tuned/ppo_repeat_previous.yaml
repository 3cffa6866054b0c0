# @package _global_
steps: 149_504  # 146 rollouts
compile: true
eval: {every: 25_000}
network: {memory: gru}
agent:
  lr: linear(3.0e-3, 0)
  epochs: 4
  entropy_bonus: 0.01
preset:
  extrinsic: {gamma: 0.5}
