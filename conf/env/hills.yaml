# A short drive that burns fuel, which the info gives as a cost (continuous).
defaults:
  - _base
  - _self_

id: longrein.envs.costs:Hills
