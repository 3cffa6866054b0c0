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
  normalize_observations: true
  tau: 0.05  # With one update a step, a slower target holds learning back.
  initial_temperature: 0.01
  target_entropy_scale: 0.5
  policy_delay: 2
  value_head: categorical
  support: null
  bootstrap_mode: joint
  # The rest is as in sac.
  activation: relu
  target_entropy: null
  critic_hidden: null
  critic_lr: null
  optimizer: null
  beta1: 0.9
  atoms: 51
  critics: 2
  critic_subset: null
  dropped_quantiles: null
  actor_value: min

network:
  regularize: critics  # A batch norm in the actor has no variance to go by where observations are alike.
  norm_momentum: ${when:network.norm,[batch,renorm],0.01,0.1}
  weight_norm: true

preset:
  random_steps: 1000
  replay: {batch_size: 128}
  pink: {sigma: null}
  extrinsic: {normalize: "${when:agent.support,[null],true,false}"}  # A support is in the env's units.
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 3e-3))
    agent.tau: tag(log, interval(5e-3, 2e-1))
    buffer.n_step: choice(1, 3)
