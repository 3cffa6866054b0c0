defaults:
  - _base
  - _self_

action_mask: null
policies: ${oc.select:preset.policies,shared}
groups: null
opponent: null
pool_size: 10
pool_every: 50_000
pool_latest: 0.5
