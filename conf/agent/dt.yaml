# @package _global_
# Decision Transformer, from a dataset.
defaults:
  - override /exploration: none
  - override /buffer: segment
  - override /env: cartpole

agent:
  _target_: longrein.agents.DecisionTransformer
  lr: piecewise((0, 0), (1000, 1e-4))
  hidden: [128, 128, 128]
  attention_heads: 1
  dropout: 0.1
  normalize_observations: true
  target_return: null
  return_scale: 1000.0
  weight_decay: 1.0e-4
  max_grad_norm: 0.25
  optimizer: null

preset:
  search:  # for sweep=tune
    agent.lr: tag(log, interval(3e-5, 1e-3))
    agent.dropout: interval(0, 0.3)
    buffer.length: choice(5, 10, 20)
