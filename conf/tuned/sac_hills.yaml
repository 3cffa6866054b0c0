# @package _global_
steps: 20_000
agent: {lr: 1.0e-3, hidden: [32, 32]}
preset:
  replay: {batch_size: 64}
