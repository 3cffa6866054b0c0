# @package _global_
# Behaviour cloning from a dataset; DAgger with hook=[teacher].
defaults:
  - override /exploration: none
  - override /buffer: replay
  - override /env: cartpole

agent:
  _target_: longrein.agents.BC
  lr: 1.0e-3
  hidden: [256, 256]
  activation: relu
  normalize_observations: true
  optimizer: null

preset:
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 1e-2))
    buffer.batch_size: choice(64, 128, 256)
