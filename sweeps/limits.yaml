# @package _global_
# PPO and SAC with a limit on a cost and without, on a small task and on HalfCheetah (mujoco extra).
eval: {episodes: 10}
cases:
  - {agent: ppo, env: hills, reward_signal.cost.limit: 8}
  - {agent: sac, env: hills, reward_signal.cost.limit: 8}
  - {agent: "ppo,sac", env: halfcheetah_speed_limit, reward_signal.cost.limit: 25, reward_signal.cost.strength: "1,0"}
hydra:
  sweeper:
    params:
      reward_signal: "[extrinsic,cost]"
      seed: range(20,23)
