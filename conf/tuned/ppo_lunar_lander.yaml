# @package _global_
steps: 999_424  # 244 rollouts
compile: true
eval: {every: 100_000}
log: {every: 10_000}
agent:
  epochs: 4
  gae_lambda: 0.98
  entropy_bonus: 0.01
preset:
  num_envs: 16
  rollout: {length: 256}
  extrinsic: {gamma: 0.999}
