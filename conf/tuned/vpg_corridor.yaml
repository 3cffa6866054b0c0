# @package _global_
steps: 10_000
network: {memory: gru}
preset: {num_envs: 4}
