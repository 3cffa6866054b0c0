# @package _global_
defaults: [_raw, _self_]
steps: 50_000
compile: true
agent: {double: true, normalize_observations: true}
preset:
  num_envs: 4
  replay: {train_every: 2, n_step: 3}
