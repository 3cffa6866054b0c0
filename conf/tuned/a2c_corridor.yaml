# @package _global_
steps: 30_720
network: {memory: gru}
agent: {lr: 2.0e-3}
