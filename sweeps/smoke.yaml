# @package _global_
# Four tiny runs that show within a minute whether an install or a cluster works.
steps: 2048
eval: {every: 1024, episodes: 3}
log: {every: 256}
hydra:
  sweeper:
    params:
      agent: ppo,dqn
      seed: 0,1
