# @package _global_
defaults: [_raw, _self_]
steps: 5000
compile: true
eval: {every: 1000}
agent:
  lr: 3.0e-3
  initial_temperature: 0.2
preset:
  random_steps: 500
  replay: {warmup: 500}
  extrinsic: {gamma: 0.98}
