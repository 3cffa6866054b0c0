# @package _global_
# Implicit Q-learning, from a dataset.
defaults:
  - override /exploration: none
  - override /buffer: replay
  - override /env: pendulum

agent:
  _target_: longrein.agents.IQL
  lr: 3.0e-4
  hidden: [256, 256]
  activation: relu
  normalize_observations: true
  tau: 0.005
  expectile: 0.7
  beta: 3.0
  critic_hidden: null
  critic_lr: null
  optimizer: null

preset:
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 1e-3))
    agent.expectile: interval(0.6, 0.95)
    agent.beta: tag(log, interval(0.5, 10))
