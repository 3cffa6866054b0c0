# @package _global_
defaults: [_raw, _self_]
steps: 211_000
compile: true
eval: {every: 25_000, episodes: 10}
log: {every: 5000}
agent:
  hidden: [64, 64]
preset:
  random_steps: 10_000
  replay: {batch_size: 128, warmup: 10_000, train_every: 2}
  extrinsic: {gamma: 0.98}
