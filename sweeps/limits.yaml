# @package _global_
# PPO and SAC with a limit on a cost, on a small task and on HalfCheetah, and there also without it (mujoco extra).
eval: {episodes: 10}
cases:
  - agent: ppo,sac
    env: hills
    reward_signal.cost.limit: 8
    seed: range(30,33)
  - agent: ppo
    env: halfcheetah_speed_limit
    reward_signal.cost.limit: 25
    reward_signal.cost.strength: 1,0
    seed: range(20,23)
  - agent: sac
    env: halfcheetah_speed_limit
    reward_signal.cost.limit: 25
    reward_signal.cost.strength: 1,0
    seed: range(40,43)
hydra:
  sweeper:
    params:
      reward_signal: "[extrinsic,cost]"
