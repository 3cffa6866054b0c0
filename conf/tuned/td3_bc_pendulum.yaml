# @package _global_
steps: 6000
eval: {every: 2000}
agent:
  lr: linear(3.0e-3, 0)
  hidden: [64, 64]
  tau: 0.05
  bc_alpha: 20.0
preset:
  extrinsic: {gamma: 0.98}
