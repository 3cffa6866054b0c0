# @package _global_
# DQN on Taxi, with and without its action mask. Without a hidden layer, its network is a table.
hydra:
  sweeper:
    params:
      env.action_mask: true,false
      seed: 10,11,12
cases:
  - agent: dqn
    agent.hidden: []
    agent.lr: linear(0.1, 0)
    agent.target_every: 20
    env: gym
    env.id: Taxi-v4
    env.num_envs: 8
    buffer.batch_size: 256
    buffer.train_every: 8
    buffer.n_step: 1
    reward_signal.extrinsic.normalize: false
    reward_signal.extrinsic.gamma: 0.95
    steps: 30000
    eval.every: 2000
    eval.episodes: 50
