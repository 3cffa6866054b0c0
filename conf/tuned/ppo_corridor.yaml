# @package _global_
defaults: [_raw, _self_]
steps: 20_480
network: {memory: gru}
agent:
  lr: linear(1.0e-3, 0)
