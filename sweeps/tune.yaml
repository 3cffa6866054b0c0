# @package _global_
# Search the agent's usual settings, and any ranges that you add, with Optuna (optuna extra).
defaults:
  - override /hydra/sweeper: optuna

eval: {every: 0}  # for the study's own runs; the winner's preset leaves it out
hydra:
  sweeper:
    default_space: true
    n_trials: 24
    n_jobs: 4
    max_failure_rate: 1.0  # A trial that diverges does not end the study.
    sampler: {seed: 0}
