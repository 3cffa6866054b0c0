# @package _global_
steps: 100_000
compile: true
eval: {every: 20_000}
agent: {double: true, normalize_observations: false}
preset:
  num_envs: 4
  replay: {n_step: 3}
