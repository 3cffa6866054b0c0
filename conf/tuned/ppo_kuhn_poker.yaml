# @package _global_
# Self-play circles around an equilibrium. A large entropy bonus damps that, and then shrinks with the learning rate.
steps: 800_000
eval: {stochastic: true, every: 80_000, episodes: 1000}
log: {every: 20_000}
agent:
  lr: linear(2e-3, 0)
  entropy_bonus: linear(0.3, 0.06)
  epochs: 1
  batch_size: ${grows_with_envs:512,32}
  gae_lambda: 1.0
  activation: relu
  normalize_observations: false
  max_grad_norm: null
preset:
  num_envs: 32
  rollout: {length: 16}
  extrinsic: {gamma: 1.0}
