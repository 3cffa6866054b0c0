# @package _global_
# After Mnih et al. (2015). The convolutional encoder ends in their one layer of 512.
defaults: [_raw, _self_]
eval: {epsilon: 0.05}
agent:
  lr: 2.5e-4
  hidden: []
  support: ${when:agent.value_head,[categorical],[-10,10],null}
  target_every: 2500  # 10,000 steps
  max_grad_norm: null
  # Their 0.01 stands under the root, and their loss is summed over the batch of 32.
  optimizer: {_target_: torch.optim.RMSprop, alpha: 0.95, centered: true, eps: 0.003125}
preset:
  random_steps: 50_000
  replay: {capacity: 1_000_000, batch_size: 32, warmup: 50_000, train_every: 4, n_step: 1}
  epsilon_greedy: {epsilon: "linear(1.0, 0.1, steps=1000000)"}
