# A winding, firm FrozenLake with a 30-step limit; env.kwargs.desc sets the map.
defaults:
  - _base
  - _self_

id: FrozenLake-v1
max_episode_steps: 30
kwargs:
  is_slippery: false
  desc: [SFFFFF, HHHHHF, FFFFFF, FHHHHH, FFFFFG, HHHHHH]
