# Subtract the mean reward of recent episodes, across all envs.
reward_baseline:
  _target_: longrein.hooks.RewardBaseline
  episodes: 100
