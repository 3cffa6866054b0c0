# @package _global_
steps: 10_240
network: {memory: gru}
agent: {lr: 2.0e-3}
