# @package _global_
defaults: [_raw, _self_]
steps: 120_000
compile: true
eval: {every: 20_000}
agent:
  lr: linear(4.0e-3, 0)
  hidden: [128, 128]
  normalize_observations: true
  target_every: 50
preset:
  replay: {capacity: 20_000, batch_size: 128, train_every: 16, updates: 4, n_step: 3}
  epsilon_greedy: {epsilon: "linear(1.0, 0.05, fraction=0.2)"}
  extrinsic: {gamma: 0.98}
