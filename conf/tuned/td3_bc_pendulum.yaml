# @package _global_
steps: 10_000
eval: {every: 2000}
agent:
  lr: 1.0e-3
  hidden: [64, 64]
  tau: 0.02
preset:
  extrinsic: {gamma: 0.98}
