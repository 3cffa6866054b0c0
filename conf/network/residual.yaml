# A residual block for each width in agent.hidden.
defaults:
  - mlp
  - _self_

_target_: longrein.networks.Residual
