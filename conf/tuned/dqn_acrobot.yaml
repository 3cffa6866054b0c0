# @package _global_
steps: 100_000
compile: true
eval: {every: 20_000}
agent:
  lr: linear(1.0e-3, 0)
  hidden: [64, 64]
  double: true
  target_every: 100
preset:
  replay: {capacity: 50_000, batch_size: 128, n_step: 3}
  epsilon_greedy: {epsilon: "linear(1.0, 0.05, fraction=0.12)"}
