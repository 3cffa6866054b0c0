# @package _global_
steps: 5000
eval: {every: 1000}
log: {every: 200}
agent:
  lr: linear(3.0e-3, 0)
  hidden: [64, 64]
