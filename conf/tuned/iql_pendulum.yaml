# @package _global_
steps: 6000
eval: {every: 2000}
agent:
  lr: linear(3.0e-3, 0)
  hidden: [64, 64]
  tau: 0.05
  expectile: 0.9
  beta: 30.0  # for normalised rewards
preset:
  replay: {n_step: 3}
  extrinsic: {gamma: 0.98, normalize: true}
