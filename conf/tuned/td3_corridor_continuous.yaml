# @package _global_
defaults: [_raw, _self_]
steps: 8000
network: {memory: gru}
agent:
  lr: 2.0e-4  # A quicker actor runs into a bound before the critic has learned the cue, and stays there.
  critic_lr: 2.0e-3
  hidden: [64, 64]
  tau: 0.05
preset:
  num_envs: 4
  replay: {batch_size: 128, train_every: 8}
  gaussian: {sigma: 0.5}
