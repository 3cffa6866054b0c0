# Clip the stored reward.
reward_clip:
  _target_: longrein.hooks.RewardClip
  low: -1.0
  high: 1.0
