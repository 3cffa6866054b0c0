# @package _global_
steps: 100_000
network: {memory: gru}
preset:
  num_envs: 4
  episodes: {episodes: 16}
