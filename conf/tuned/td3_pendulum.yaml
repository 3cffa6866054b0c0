# @package _global_
steps: 20_000
eval: {every: 2000}
preset:
  extrinsic: {gamma: 0.98}
