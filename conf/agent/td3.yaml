# @package _global_
# Twin delayed DDPG.
defaults:
  - override /exploration: gaussian
  - override /buffer: replay
  - override /env: pendulum

agent:
  _target_: longrein.agents.TD3
  lr: 1.0e-3
  hidden: [256, 256]
  activation: relu
  normalize_observations: true
  tau: 0.005
  critics: 2
  policy_delay: 2
  target_noise: 0.2
  target_noise_clip: 0.5
  bc_alpha: null
  critic_hidden: null
  critic_lr: null
  optimizer: null

preset:
  random_steps: 1000
  extrinsic: {normalize: true}
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 3e-3))
    agent.tau: tag(log, interval(2e-3, 5e-2))
    buffer.n_step: choice(1, 3)
