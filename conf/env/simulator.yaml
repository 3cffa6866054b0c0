# A batched simulator of your own with thousands of envs: set env.id to module:Name.
defaults:
  - _base
  - _self_

id: ???
batched: true
num_envs: ${oc.select:preset.simulator.num_envs,1024}
