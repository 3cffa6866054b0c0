# @package _global_
defaults: [_raw, _self_]
steps: 30_000
compile: true
eval: {every: 5000}
network: {memory: gru}
agent:
  lr: linear(3.0e-3, 3.0e-4)
  hidden: [64, 64]
  tau: 0.02
  initial_temperature: 1.0
preset:
  num_envs: 4
  replay: {batch_size: 256, train_every: 2, n_step: 3}
  extrinsic: {gamma: 0.98}
