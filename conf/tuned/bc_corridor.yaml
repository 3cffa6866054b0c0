# @package _global_
steps: 300
network: {memory: gru}
agent: {hidden: [64, 64]}
