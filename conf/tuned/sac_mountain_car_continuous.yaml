# @package _global_
steps: 10_000
eval: {every: 2000, episodes: 5}
agent:
  lr: 1.0e-3
  hidden: [64, 64]
  tau: 0.02
  initial_temperature: 0.05
preset:
  num_envs: 4
  replay: {batch_size: 128, train_every: 4, n_step: 3}
  rnd: {strength: 0.3, gamma: 0.98, lr: 1.0e-4}
