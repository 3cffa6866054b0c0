# @package _global_
steps: 30_000
eval: {every: 5000}
agent:
  lr: 1.0e-3
  hidden: [64, 64]
  target_every: 50
preset:
  extrinsic: {gamma: 0.95}
