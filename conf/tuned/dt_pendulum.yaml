# @package _global_
steps: 4000
eval: {every: 2000}
log: {every: 200}
agent:
  lr: linear(4.0e-3, 0)
  hidden: [32, 32]
  dropout: 0.0
  return_scale: 200
  target_return: -250  # within reach from every start, which the dataset's best return is not
preset:
  segment: {length: 2, batch_size: 128}
