# @package _global_
defaults: [_raw, _self_]
steps: 20_000
eval: {every: 2000}
agent:
  hidden: [128, 128]
preset:
  extrinsic: {gamma: 0.98}
  replay: {batch_size: 128}
