# @package _global_
# QMIX: DQN on a monotonic mix of a team's action values, which depends on the state.
defaults:
  - override /exploration: epsilon_greedy
  - override /buffer: replay
  - override /env: simple_spread

agent:
  _target_: longrein.agents.ValueDecomposition
  lr: linear(${on_large_images:'2.5e-4','2.0e-3'}, 0)
  hidden: [128, 128]
  activation: relu
  normalize_observations: true
  double: true
  dueling: false
  target_every: 100
  max_grad_norm: 10.0
  optimizer: null
  value_head: scalar
  atoms: 51
  support: null
  mixer: monotonic
  mixer_width: 32

preset:
  central_critic: state
  critic_inputs: [privileged_state]
  policies: indexed
  num_envs: 8
  replay: {capacity: 100_000, batch_size: 128, train_every: "${grows_with_envs:8,64}"}
  extrinsic: {normalize: "${when:agent.support,[null],true,false}"}  # A support is in the env's units.
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 5e-3))
    agent.target_every: choice(50, 100, 250, 1000)
