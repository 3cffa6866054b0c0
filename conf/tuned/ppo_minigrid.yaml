# @package _global_
steps: 200_000
agent: {epochs: 4, entropy_bonus: 0.01, normalize_observations: false}
network: {encoder: flat}
eval:  # With a partial view and no memory, a deterministic policy can circle for ever.
  stochastic: ${when:eval.episodes,[0],false,true}
