# @package _global_
defaults: [_raw, _self_]
steps: 100_000
compile: true
eval: {every: 20_000, episodes: 100}
agent:
  lr: linear(2.0e-3, 0)
  hidden: [256]
  double: true
  dueling: true
  target_every: 100
preset:
  num_envs: 8
  replay: {batch_size: 128, train_every: 4, n_step: 1}
  epsilon_greedy: {epsilon: "linear(1.0, 0.1, fraction=0.1)"}
  extrinsic: {gamma: 0.9}
