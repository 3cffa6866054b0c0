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

preset:
  random_steps: 1000
