# @package _global_
steps: 2000
eval: {every: 1000}
log: {every: 200}
agent:
  lr: linear(2.0e-3, 0)
  hidden: [64]
  dropout: 0.0
  return_scale: 100
preset:
  segment: {length: 3, batch_size: 128}
