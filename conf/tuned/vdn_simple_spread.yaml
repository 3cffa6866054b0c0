# @package _global_
steps: 400_000
eval: {every: 100_000, episodes: 200}
log: {every: 8000}
agent:
  lr: linear(1.0e-3, 0)
preset:
  num_envs: 16
  policies: shared
  replay: {train_every: "${grows_with_envs:32,64}"}
  extrinsic: {gamma: 0.95}
