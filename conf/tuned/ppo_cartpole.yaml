# @package _global_
steps: 99_840  # 195 rollouts
agent:
  clip: linear(0.2, 0)
preset:
  rollout: {length: 64}
