# @package _global_
# Search PPO's settings with Optuna, for the best final evaluation return (optuna extra).
defaults:
  - override /hydra/sweeper: optuna

steps: 20_000
eval: {every: 0}
hydra:
  sweeper:
    direction: maximize
    n_trials: 24
    n_jobs: 4  # trials in a batch
    max_failure_rate: 1.0  # A trial that diverges does not end the study.
    sampler: {seed: 0}  # so that the same command on the same directory takes the study up again
    params:
      agent.lr: tag(log, interval(1e-4, 1e-2))
      agent.epochs: choice(4, 10, 20)
      agent.gae_lambda: interval(0.8, 1.0)
