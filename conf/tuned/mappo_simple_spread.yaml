# @package _global_
steps: 1_000_000
eval: {every: 100_000, episodes: 200}
log: {every: 8000}
agent:
  epochs: 8
  batch_size: ${grows_with_envs:1200,16}
  entropy_bonus: 0.01
preset:
  num_envs: 16
  rollout: {length: 100}
  extrinsic: {gamma: 0.95}
