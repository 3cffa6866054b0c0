# @package _global_
# Search the agent's usual settings, and any ranges that you add, with Optuna (optuna extra).
defaults:
  - override /hydra/sweeper: optuna

steps: 20_000
eval: {every: 0}
hydra:
  sweeper:
    default_space: true
    n_trials: 24
    n_jobs: 4
    max_failure_rate: 1.0  # A trial that diverges does not end the study.
    sampler: {seed: 0}
