# @package _global_
defaults: [_raw, _self_]
steps: 100_000
compile: true
network: {memory: gru}
agent:
  lr: linear(2.0e-3, 0)
  hidden: [64, 64]
  normalize_observations: true
  double: true
  target_every: 100
preset:
  num_envs: 4
  replay: {batch_size: 256, train_every: 8, n_step: 3}
  epsilon_greedy: {epsilon: "linear(1.0, 0.04, fraction=0.16)"}
