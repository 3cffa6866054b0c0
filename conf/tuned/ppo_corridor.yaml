# @package _global_
steps: 20_480
network: {memory: gru}
agent:
  lr: linear(1.0e-3, 0)
