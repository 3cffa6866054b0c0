# @package _global_
steps: 999_424  # 488 rollouts
compile: true
eval: {every: 100_000, episodes: 10}
log: {every: 10_000}
agent:
  lr: linear(3.0e-4, 0)
  gae_lambda: 0.9
  initial_log_std: -1.5  # More noise would cost more than staying up pays, so that falling is the quickest gain.
preset:
  rollout: {length: 256}
  extrinsic: {gamma: 0.98}
