# @package _global_
steps: 200_000
agent: {epochs: 4, entropy_bonus: 0.01, normalize_observations: false}
env:  # The view is small, so plain networks read it faster than convolutions, unless you name an encoder.
  images: ${when:network.encoder,[auto],none,auto}
eval:  # With a partial view and no memory, a deterministic policy can circle for ever.
  stochastic: ${when:eval.episodes,[0],false,true}
