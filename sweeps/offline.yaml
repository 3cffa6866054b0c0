# @package _global_
# Offline agents on the buffer of: longrein train agent=td3 env=pendulum seed=100 hydra.run.dir=data/td3_pendulum
hydra:
  sweeper:
    params:
      env: pendulum
      dataset: data/td3_pendulum
      agent: bc,td3_bc,iql,dt
      seed: range(3)
