# @package _global_
defaults: [mappo_simple_spread, _self_]
steps: 320_000
eval: {every: 40_000}
agent:
  batch_size: ${grows_with_envs:400,16}
