# @package _global_
defaults: [_raw, _self_]
steps: 50_000
agent:
  hidden: [64, 64]
preset:
  random_steps: 0
  replay: {batch_size: 128, warmup: 5000, train_every: 4, n_step: 5}
  ou: {sigma: 0.3, theta: 0.05, scale: "linear(1.0, 0.3)"}
