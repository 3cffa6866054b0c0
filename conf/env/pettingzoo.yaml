# A parallel or turn-based PettingZoo env; env.id picks it (pettingzoo extra).
defaults:
  - _several_agents
  - _self_

_target_: longrein.envs.PettingZoo
id: mpe/simple_spread-v4
