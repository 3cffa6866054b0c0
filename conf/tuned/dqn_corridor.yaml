# @package _global_
defaults: [_raw, _self_]
steps: 6000
network: {memory: gru}
agent: {lr: 2.0e-3, hidden: [64, 64], target_every: 50}
preset:
  num_envs: 4
  replay: {batch_size: 128, train_every: 8, n_step: 1}
