# @package _global_
# TD3 with a behaviour-cloning term, for learning from a dataset.
defaults:
  - override /exploration: none
  - override /buffer: replay
  - override /env: pendulum

agent:
  _target_: longrein.agents.TD3
  lr: 3.0e-4
  hidden: [256, 256]
  activation: relu
  normalize_observations: true
  bc_alpha: 2.5
  tau: 0.005
  critics: 2
  policy_delay: 2
  target_noise: 0.2
  target_noise_clip: 0.5
  critic_hidden: null
  critic_lr: null
  optimizer: null

preset:
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 1e-3))
    agent.bc_alpha: tag(log, interval(0.5, 10))
