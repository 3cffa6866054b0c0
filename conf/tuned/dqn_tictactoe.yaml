# @package _global_
steps: 300_000
eval: {every: 30_000, episodes: 100}
log: {every: 10_000}
agent:
  double: true
  normalize_observations: false
preset:
  num_envs: 16
  epsilon_greedy: {epsilon: 0.4}  # so that every position is met
  replay: {n_step: 1, train_every: "${grows_with_envs:16,64}"}
