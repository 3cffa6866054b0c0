# @package _global_
# XQC: SAC with batch norm, weight norm and categorical critics.
defaults:
  - override /exploration: stochastic
  - override /buffer: replay
  - override /env: pendulum
  - override /network: normalized

agent:
  _target_: longrein.agents.SAC
  lr: linear(1.0e-3, 3.0e-4)
  hidden: [128, 128]
  tau: 0.01
  initial_temperature: 0.01
  target_entropy_scale: 0.5
  policy_delay: 3
  value_head: categorical
  support: ${when:agent.value_head,[categorical],[-5,5],[-10,10]}
  bootstrap_mode: joint

network:
  norm_momentum: ${when:network.norm,[batch,renorm],0.01,0.1}
  weight_norm: true

preset:
  random_steps: 1000
  replay: {batch_size: 128}
  extrinsic: {normalize: true}
  pink: {sigma: null}
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 3e-3))
    agent.tau: tag(log, interval(2e-3, 5e-2))
    buffer.n_step: choice(1, 3)
