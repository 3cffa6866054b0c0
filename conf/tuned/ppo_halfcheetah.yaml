# @package _global_
steps: 999_424  # 488 rollouts
compile: true
eval: {every: 100_000, episodes: 10}
log: {every: 10_000}
agent:
  lr: linear(6.0e-4, 0)
  activation: relu
  gae_lambda: 0.92
  initial_log_std: -1.0
preset:
  rollout: {length: 256}
  extrinsic: {gamma: 0.98}
