# @package _global_
steps: 299_008  # 292 rollouts
compile: true
eval: {every: 50_000}
log: {every: 10_000}
agent:
  hidden: [64, 64]
  q_lambda: 0.95
