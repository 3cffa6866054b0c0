# @package _global_
defaults: [_raw, _self_]
steps: 102_400
network: {memory: gru}
agent: {lr: 2.0e-3}
