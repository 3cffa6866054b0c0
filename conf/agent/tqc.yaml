# @package _global_
# Truncated quantile critics: SAC with pooled quantiles, less the highest.
defaults:
  - override /exploration: stochastic
  - override /buffer: replay
  - override /env: pendulum

agent:
  _target_: longrein.agents.SAC
  lr: 1.0e-3
  hidden: [128, 128]
  normalize_observations: true
  initial_temperature: 0.01
  tau: 0.01
  value_head: quantile
  atoms: 25
  dropped_quantiles: 2
  actor_value: mean
  # The rest is as in sac.
  activation: relu
  target_entropy: null
  critic_hidden: null
  critic_lr: null
  optimizer: null
  beta1: 0.9
  target_entropy_scale: 1.0
  policy_delay: 1
  support: null
  critics: 2
  critic_subset: null
  bootstrap_mode: eval

preset:
  random_steps: 1000
  replay: {batch_size: 128}
  pink: {sigma: null}
  extrinsic: {normalize: "${when:agent.support,[null],true,false}"}  # A support is in the env's units.
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 3e-3))
    agent.tau: tag(log, interval(2e-3, 5e-2))
    agent.dropped_quantiles: choice(0, 1, 2, 5)
