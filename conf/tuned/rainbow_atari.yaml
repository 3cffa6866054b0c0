# @package _global_
# After Hessel et al. (2018). The convolutional encoder ends in one layer of 512, which here has no noise.
defaults: [_raw, _self_]
agent:
  lr: 6.25e-5
  hidden: []
  support: ${when:agent.value_head,[categorical],[-10,10],null}
  target_every: 2000  # 8,000 steps
  optimizer: {_target_: torch.optim.Adam, eps: 1.5e-4}
preset:
  random_steps: 20_000
  replay: {capacity: 1_000_000, batch_size: 32, warmup: 20_000, train_every: 4}
  prioritized: {alpha: 0.5}
