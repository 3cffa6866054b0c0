# @package _global_
defaults: [_raw, _self_]
steps: 100_000
compile: true
eval: {every: 10_000, episodes: 10}
log: {every: 5000}
agent: {initial_temperature: 1.0}
network: {regularize: all}
preset:
  random_steps: 5000
  replay: {warmup: 5000}
