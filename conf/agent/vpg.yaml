# @package _global_
# Vanilla policy gradient with a baseline and an entropy bonus.
defaults:
  - override /exploration: stochastic
  - override /buffer: episodes
  - override /env: cartpole

agent:
  _target_: longrein.agents.VPG
  lr: 3.0e-3
  hidden: [64, 64]
  activation: tanh
  normalize_observations: true
  baseline_lr: 3.0e-3
  baseline_steps: 10
  gae_lambda: 1.0
  entropy_bonus: 0.01
  initial_log_std: 0.0
  critic_hidden: null
  critic_lr: null
  optimizer: null

preset:
  extrinsic: {normalize: true}
  search:  # for sweep=tune
    agent.lr: tag(log, interval(3e-4, 3e-2))
    agent.baseline_lr: tag(log, interval(3e-4, 3e-2))
    agent.gae_lambda: interval(0.8, 1.0)
