# @package _global_
steps: 999_424  # 488 rollouts
compile: true
eval: {every: 100_000, episodes: 10}
log: {every: 10_000}
agent:
  lr: linear(1.0e-3, 0)
  normalize_observations: true
  initial_log_std: -0.5
preset:
  rollout: {length: 256}
  extrinsic: {normalize: true}
