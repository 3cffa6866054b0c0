# @package _global_
# PQN: Q(lambda) on rollouts with a layer norm, and no replay or target network.
defaults:
  - override /exploration: epsilon_greedy
  - override /buffer: rollout
  - override /env: cartpole

agent:
  _target_: longrein.agents.PQN
  lr: linear(${on_large_images:'2.5e-4','1.0e-3'}, 0)
  hidden: [128, 128]
  activation: relu
  normalize_observations: true
  epochs: 4
  batch_size: ${grows_with_envs:256,128}
  q_lambda: 0.65
  dueling: false
  max_grad_norm: 10.0
  optimizer: null

network:
  norm: layer
  encoder_norm: ${when:network.norm,[layer],true,false}

preset:
  num_envs: 32
  rollout: {length: 32}
  epsilon_greedy: {epsilon: "linear(1.0, 0.05, fraction=0.2)"}
  extrinsic: {normalize: true}
  search:  # for sweep=tune
    agent.lr: tag(log, interval(1e-4, 5e-3))
    agent.epochs: choice(2, 4, 8)
    agent.q_lambda: interval(0.3, 0.95)
