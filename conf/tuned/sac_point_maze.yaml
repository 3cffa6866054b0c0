# @package _global_
defaults: [_raw, _self_]
steps: 60_000
compile: true
eval: {every: 20_000, episodes: 50}
agent:
  lr: 2.0e-3
  hidden: [64, 64]
  normalize_observations: true
  tau: 0.02
  initial_temperature: 0.01
preset:
  num_envs: 4
  replay: {batch_size: 128, train_every: 2, n_step: 3}
  extrinsic: {gamma: 0.98}
