# @package _global_
# SAC for several agents, with a critic that reads the state and all actions.
defaults:
  - override /exploration: stochastic
  - override /buffer: replay
  - override /env: simple_spread

agent:
  _target_: longrein.agents.SAC
  lr: 3.0e-4
  hidden: [256, 256]
  activation: relu
  normalize_observations: true
  tau: 0.005
  initial_temperature: 0.01
  target_entropy: null
  critic_hidden: null
  critic_lr: null
  optimizer: null
  beta1: 0.9
  target_entropy_scale: 1.0
  policy_delay: 1
  value_head: scalar
  atoms: 51
  support: null
  critics: 2
  critic_subset: null
  dropped_quantiles: null
  actor_value: min
  bootstrap_mode: eval

preset:
  central_critic: state_and_actions
  policies: indexed
  num_envs: 8
  replay: {capacity: 200_000, train_every: "${grows_with_envs:8,16}"}
  random_steps: 1000
  pink: {sigma: null}
  extrinsic: {normalize: "${when:agent.support,[null],true,false}"}  # A support is in the env's units.
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 3e-3))
    agent.tau: tag(log, interval(2e-3, 5e-2))
    buffer.n_step: choice(1, 3)
