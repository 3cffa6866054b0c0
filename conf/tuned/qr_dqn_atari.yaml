# @package _global_
# After Dabney et al. (2018). The convolutional encoder ends in their one layer of 512.
defaults: [_raw, _self_]
eval: {epsilon: 0.001}
agent:
  lr: 5.0e-5
  hidden: []
  atoms: ${when:agent.value_head,[quantile],200,51}
  target_every: 2500  # 10,000 steps
  max_grad_norm: null
  # Their 0.01 / 32 goes with a loss that is summed over the 200 quantiles, where ours is their mean.
  optimizer: {_target_: torch.optim.Adam, eps: 1.5625e-6}
preset:
  random_steps: 50_000
  replay: {capacity: 1_000_000, batch_size: 32, warmup: 50_000, train_every: 4}
  epsilon_greedy: {epsilon: "linear(1.0, 0.01, steps=1000000)"}
