# @package _global_
# Deep Q-network, optionally double and dueling.
defaults:
  - override /exploration: epsilon_greedy
  - override /buffer: replay
  - override /env: cartpole

agent:
  _target_: longrein.agents.DQN
  lr: 5.0e-4
  hidden: [256, 256]
  activation: relu
  normalize_observations: false
  double: false
  dueling: false
  target_every: 250  # gradient steps
  max_grad_norm: 10.0
  # optimizer: null  # Adam; or an import path, or a mapping with _target_
  # value_head: scalar  # or categorical, quantile
  # atoms: 51
  # support: [-10, 10]

preset:
  replay: {capacity: 100_000, batch_size: "${when:network.memory,[gru,lstm],128,64}", train_every: 4}
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 5e-3))
    agent.target_every: choice(50, 100, 250, 1000)
    buffer.n_step: choice(1, 3, 5)
