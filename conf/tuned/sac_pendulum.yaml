# @package _global_
steps: 20_000
eval: {every: 2000}
agent:
  lr: 1.0e-3
  hidden: [64, 64]
preset:
  extrinsic: {gamma: 0.98}
  replay: {batch_size: 128}
