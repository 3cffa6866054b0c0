# @package _global_
steps: 100_000
compile: true
eval: {every: 10_000, episodes: 10}
log: {every: 5000}
agent: {lr: 1.0e-3, hidden: [128, 128]}
preset:
  random_steps: 10_000  # With fewer, the cheetah often learns to run on its back.
  replay: {batch_size: 128, warmup: 10_000}
  extrinsic: {gamma: 0.97}
