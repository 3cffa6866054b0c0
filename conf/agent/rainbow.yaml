# @package _global_
# Rainbow: categorical, double and dueling DQN, with noisy nets, priorities and 3-step returns.
defaults:
  - override /exploration: noisy_net
  - override /buffer: prioritized
  - override /env: cartpole

agent:
  _target_: longrein.agents.DQN
  lr: linear(${on_large_images:'2.5e-4','2.0e-3'}, 0)
  hidden: [64, 64]
  normalize_observations: true
  double: true
  dueling: true
  target_every: 100
  value_head: categorical
  # The rest is as in dqn.
  activation: relu
  max_grad_norm: 10.0
  optimizer: null
  atoms: 51
  support: null

preset:
  random_steps: 1000
  replay: {capacity: 100_000, batch_size: "${when:network.memory,[gru,lstm],128,64}", train_every: "${grows_with_envs:4,64}", n_step: 3}
  extrinsic: {normalize: "${when:agent.support,[null],true,false}"}  # A support is in the env's units.
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 5e-3))
    agent.target_every: choice(50, 100, 250, 1000)
    buffer.n_step: choice(1, 3, 5)
