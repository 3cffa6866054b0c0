# @package _global_
# Soft actor-critic with a learned temperature.
defaults:
  - override /exploration: stochastic
  - override /buffer: replay
  - override /env: pendulum

agent:
  _target_: longrein.agents.SAC
  lr: 3.0e-4
  hidden: [256, 256]
  activation: relu
  normalize_observations: true
  tau: 0.005  # null: no target network
  initial_temperature: 0.01
  target_entropy: null  # minus the number of action dimensions
  critic_hidden: null  # the actor's
  critic_lr: null  # the actor's
  optimizer: null  # Adam; or an import path, or a mapping with _target_
  beta1: 0.9  # Adam's
  target_entropy_scale: 1.0
  policy_delay: 1  # critic updates for each of the actor's
  value_head: scalar  # or categorical, quantile
  atoms: 51
  support: null  # it follows the returns; or [lowest, highest]
  critics: 2
  critic_subset: null  # take the target from the lowest of this many critics, drawn at random
  dropped_quantiles: null  # pool the critics' quantiles, and drop this many for each critic
  actor_value: min  # or mean, over the critics
  bootstrap_mode: eval  # or train, joint

preset:
  random_steps: 1000
  pink: {sigma: null}
  extrinsic: {normalize: "${when:agent.support,[null],true,false}"}  # A support is in the env's units.
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 3e-3))
    agent.tau: tag(log, interval(2e-3, 5e-2))
    buffer.n_step: choice(1, 3)
