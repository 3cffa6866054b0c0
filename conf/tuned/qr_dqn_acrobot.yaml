# @package _global_
defaults: [_raw, _self_]
steps: 100_000
compile: true
eval: {every: 20_000}
agent: {double: true}
preset:
  num_envs: 4
  replay: {n_step: 3}
