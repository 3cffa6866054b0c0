# @package _global_
steps: 102_400
network: {memory: gru}
agent: {lr: 2.0e-3}
