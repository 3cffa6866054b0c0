# @package _global_
steps: 50_000
agent:
  lr: linear(2.3e-3, 0)
  target_every: 128
preset:
  replay: {train_every: 256, updates: 128}
  epsilon_greedy: {epsilon: "linear(1.0, 0.04, fraction=0.16)"}
