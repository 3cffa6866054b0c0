# @package _global_
steps: 100_000
compile: true
eval: {every: 20_000}
agent:
  normalize_observations: false
  support: ${when:agent.value_head,[categorical],[-100,0],[-10,10]}
preset:
  num_envs: 4
  extrinsic: {normalize: false}
