# @package _global_
# Advantage actor-critic.
defaults:
  - override /exploration: stochastic
  - override /buffer: rollout
  - override /env: cartpole

agent:
  _target_: longrein.agents.A2C
  lr: 7.0e-4
  hidden: [64, 64]
  activation: tanh
  normalize_observations: true
  gae_lambda: 1.0
  entropy_bonus: 0.01
  value_weight: 0.5
  max_grad_norm: 0.5
  initial_log_std: 0.0
  critic_hidden: null
  critic_lr: null
  optimizer: null

preset:
  num_envs: 16
  rollout: {length: "${when:network.memory,[gru,lstm],16,8}"}
  extrinsic: {normalize: true}
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 1e-2))
    agent.entropy_bonus: tag(log, interval(1e-4, 1e-1))
    agent.gae_lambda: interval(0.8, 1.0)
