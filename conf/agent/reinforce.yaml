# @package _global_
# REINFORCE: policy gradients from whole episodes, without a critic.
defaults:
  - override /exploration: stochastic
  - override /buffer: episodes
  - override /env: cartpole

agent:
  _target_: longrein.agents.Reinforce
  lr: 3.0e-3
  hidden: [64, 64]
  activation: tanh
  normalize_observations: true
  standardize_returns: true
  initial_log_std: 0.0
  optimizer: null

preset:
  search:  # for sweep=tune
    agent.lr: tag(log, interval(3e-4, 3e-2))
    buffer.episodes: choice(2, 4, 8, 16)
