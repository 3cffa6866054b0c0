# @package _global_
# PPO for several agents, with a critic that reads the env's state.
defaults:
  - override /exploration: stochastic
  - override /buffer: rollout
  - override /env: simple_spread

agent:
  _target_: longrein.agents.PPO
  lr: linear(${on_large_images:'2.5e-4','1.0e-3'}, 0)
  hidden: [64, 64]
  activation: tanh
  normalize_observations: true
  epochs: 10
  batch_size: ${grows_with_envs:256,256}
  clip: 0.2
  gae_lambda: 0.95
  entropy_bonus: 0.0
  value_weight: 0.5
  max_grad_norm: 0.5
  initial_log_std: -0.5
  critic_hidden: null
  critic_lr: null
  optimizer: null
  target_kl: null
  desired_kl: null

preset:
  central_critic: state
  num_envs: 8
  extrinsic: {normalize: true}
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 1e-2))
    agent.epochs: choice(4, 10, 20)
    agent.gae_lambda: interval(0.8, 1.0)
