# @package _global_
# Soft actor-critic with a learned temperature.
defaults:
  - override /exploration: stochastic
  - override /buffer: replay
  - override /env: pendulum

agent:
  _target_: longrein.agents.SAC
  lr: 3.0e-4
  hidden: [256, 256]
  activation: relu
  normalize_observations: false
  tau: 0.005
  initial_temperature: 1.0
  target_entropy: null  # minus the number of action dimensions
  # critic_hidden: null  # the actor's
  # critic_lr: null  # the actor's
  # optimizer: null  # Adam; or an import path, or a mapping with _target_

preset:
  random_steps: 1000
