# @package _global_
steps: 50_000
compile: true
preset:
  num_envs: 4
