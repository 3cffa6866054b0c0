# @package _global_
defaults: [_raw, _self_]
steps: 100_000
network: {memory: gru}
agent: {normalize_observations: true}
preset:
  num_envs: 4
  episodes: {episodes: 16}
