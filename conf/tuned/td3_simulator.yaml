# @package _global_
# After FastTD3 (Seo et al., 2025): two updates on large batches for each step of all envs, and quick targets.
steps: 20_480_000  # 20,000 steps of 1,024 envs
eval: {every: 2_048_000, episodes: 64}
log: {every: "${grows_with_envs:64,1}"}
agent:
  lr: 3.0e-4
  hidden: [512, 256, 128]
  tau: 0.1
preset:
  random_steps: ${grows_with_envs:10,1}
  gaussian: {sigma: 0.2}
  replay:
    capacity: ${grows_with_envs:1024,1}
    batch_size: ${grows_with_envs:8,1}
    warmup: ${grows_with_envs:10,1}
    train_every: ${grows_with_envs:1,1}
    updates: 2
