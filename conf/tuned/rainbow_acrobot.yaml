# @package _global_
steps: 100_000
compile: true
eval: {every: 20_000}
preset:
  num_envs: 8
  replay: {train_every: 8, n_step: 3}
