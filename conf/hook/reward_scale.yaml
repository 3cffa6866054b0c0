# Multiply the stored reward.
reward_scale:
  _target_: longrein.hooks.RewardScale
  scale: 0.1
