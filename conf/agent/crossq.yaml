# @package _global_
# CrossQ: SAC with batch-normalised critics, and no target network.
defaults:
  - override /exploration: stochastic
  - override /buffer: replay
  - override /env: pendulum
  - override /network: normalized

agent:
  _target_: longrein.agents.SAC
  lr: 1.0e-3
  hidden: [128, 128]
  normalize_observations: true
  initial_temperature: 0.01
  tau: null
  beta1: 0.5
  policy_delay: 3
  bootstrap_mode: joint
  # The rest is as in sac.
  activation: relu
  target_entropy: null
  critic_hidden: null
  critic_lr: null
  optimizer: null
  target_entropy_scale: 1.0
  value_head: scalar
  atoms: 51
  support: null
  critics: 2
  critic_subset: null
  dropped_quantiles: null
  actor_value: min

network:
  regularize: critics  # A batch norm in the actor has no variance to go by where observations are alike.
  norm: renorm
  norm_momentum: ${when:network.norm,[batch,renorm],0.01,0.1}

preset:
  random_steps: 1000
  replay: {batch_size: 128}
  pink: {sigma: null}
  extrinsic: {normalize: "${when:agent.support,[null],true,false}"}  # A support is in the env's units.
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 3e-3))
    agent.policy_delay: choice(1, 2, 3)
    buffer.n_step: choice(1, 3)
