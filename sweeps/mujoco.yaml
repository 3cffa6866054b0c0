# @package _global_
# PPO, TD3 and SAC on four MuJoCo tasks, for a million steps each (mujoco extra). One for a cluster.
steps: 1_000_000
compile: true
eval: {every: 50_000, episodes: 10}
log: {every: 10_000}
hydra:
  sweeper:
    params:
      env: halfcheetah,hopper,walker2d,ant
      agent: ppo,td3,sac
      seed: range(5)
