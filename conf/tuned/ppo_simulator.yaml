# @package _global_
# The settings that are usual for legged robots (Rudin et al., 2021): 24 steps of each env, in four minibatches.
steps: 98_304_000  # 1,000 rollouts of 4,096 envs
eval: {every: 9_830_400, episodes: 64}
log: {every: "${grows_with_envs:24,1}"}
agent:
  lr: 1.0e-3
  desired_kl: 0.01
  hidden: [512, 256, 128]
  activation: elu
  epochs: 5
  batch_size: ${grows_with_envs:6,1}
  entropy_bonus: 0.01
  value_weight: 1.0
  max_grad_norm: 1.0
  initial_log_std: 0.0
preset:
  simulator: {num_envs: 4096}
  rollout: {length: 24}
