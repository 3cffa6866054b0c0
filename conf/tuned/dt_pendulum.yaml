# @package _global_
steps: 4000
eval: {every: 2000}
log: {every: 200}
agent:
  lr: linear(2.0e-3, 0)
  hidden: [64]
  dropout: 0.0
  return_scale: 200
preset:
  segment: {length: 3, batch_size: 128}
