# @package _global_
# Does a bonus find a sparse reward? PPO on two winding lakes, and SAC on MountainCarContinuous.
cases:
  - agent: ppo
    env: frozen_lake
    env.kwargs.desc: "[SFFFFF,HHHHHF,FFFFFF,FHHHHH,FFFFFG,HHHHHH],[SFFFFF,HHHHHF,FGHHHF,FHHHHF,FHHHHF,FFFFFF]"
    reward_signal: "[extrinsic],[extrinsic,rnd],[extrinsic,curiosity]"
    seed: range(3)
  - agent: sac
    env: mountain_car_continuous
    reward_signal: "[extrinsic],[extrinsic,rnd]"
    seed: range(3)
