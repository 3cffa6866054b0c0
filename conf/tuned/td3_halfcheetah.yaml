# @package _global_
defaults: [_raw, _self_]
steps: 1_000_000
compile: true
eval: {every: 25_000, episodes: 10}
log: {every: 5000}
preset:
  random_steps: 10_000
  replay: {warmup: 10_000}
