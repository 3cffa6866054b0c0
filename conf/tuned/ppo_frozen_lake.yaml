# @package _global_
steps: 249_856  # 244 rollouts
eval: {every: 25_000}
log: {every: 5000}
agent:
  lr: 1.0e-3
  epochs: 4
  entropy_bonus: 0.01
preset:
  num_envs: 16
  rollout: {length: 64}
  curiosity: {strength: 0.002}
