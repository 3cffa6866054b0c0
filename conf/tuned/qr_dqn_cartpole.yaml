# @package _global_
steps: 50_000
compile: true
agent: {double: true}
preset:
  num_envs: 4
  replay: {train_every: 2, n_step: 3}
