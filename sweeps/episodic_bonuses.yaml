# @package _global_
# PPO on three MiniGrid tasks, without a bonus and with each of four at its defaults (minigrid extra).
eval: {every: 0, episodes: 100}
log: {every: 10_000}
cases:
  - {env.id: "MiniGrid-MultiRoom-N4-S5-v0,MiniGrid-DoorKey-8x8-v0", steps: 200_000}
  - {env.id: MiniGrid-KeyCorridorS3R3-v0, steps: 1_000_000}
hydra:
  sweeper:
    params:
      agent: ppo
      env: minigrid
      reward_signal: "[extrinsic],[extrinsic,rnd],[extrinsic,count],[extrinsic,e3b],[extrinsic,noveld]"
      seed: range(10,13)
