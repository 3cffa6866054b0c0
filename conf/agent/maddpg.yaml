# @package _global_
# DDPG for several agents, with a critic that reads the state and all actions.
defaults:
  - override /exploration: gaussian
  - override /buffer: replay
  - override /env: simple_spread

agent:
  _target_: longrein.agents.TD3
  lr: 1.0e-3
  hidden: [256, 256]
  activation: relu
  normalize_observations: true
  tau: 0.005
  critics: 1
  policy_delay: 1
  target_noise: 0.0
  critic_hidden: null
  critic_lr: null
  optimizer: null
  # The rest is as in td3.
  target_noise_clip: 0.5
  bc_alpha: null

preset:
  central_critic: state_and_actions
  policies: indexed
  num_envs: 8
  replay: {capacity: 200_000, train_every: "${grows_with_envs:8,16}"}
  random_steps: 1000
  extrinsic: {normalize: true}
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 3e-3))
    agent.tau: tag(log, interval(2e-3, 5e-2))
    buffer.n_step: choice(1, 3)
