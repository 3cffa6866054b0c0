# @package _global_
# DroQ: SAC with dropout and layer norm in its critics, and many updates for each step.
defaults:
  - override /exploration: stochastic
  - override /buffer: replay
  - override /env: pendulum

agent:
  _target_: longrein.agents.SAC
  lr: 1.0e-3
  hidden: [64, 64]
  normalize_observations: true
  initial_temperature: 0.01
  policy_delay: ${oc.select:buffer.updates,5}
  actor_value: mean
  bootstrap_mode: train
  # The rest is as in sac.
  activation: relu
  tau: 0.005
  target_entropy: null
  critic_hidden: null
  critic_lr: null
  optimizer: null
  beta1: 0.9
  target_entropy_scale: 1.0
  value_head: scalar
  atoms: 51
  support: null
  critics: 2
  critic_subset: null
  dropped_quantiles: null

network:
  norm: layer
  dropout: 0.01
  regularize: critics

preset:
  random_steps: 1000
  replay: {batch_size: 128, updates: 5}
  pink: {sigma: null}
  extrinsic: {normalize: "${when:agent.support,[null],true,false}"}  # A support is in the env's units.
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 3e-3))
    agent.tau: tag(log, interval(2e-3, 5e-2))
    buffer.n_step: choice(1, 3)
