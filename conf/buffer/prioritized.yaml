# Replay in proportion to TD error, with importance weights.
defaults:
  - replay
  - _self_

_target_: longrein.buffers.Prioritized
alpha: ${oc.select:preset.prioritized.alpha,0.6}
beta: linear(0.4, 1.0)
epsilon: 1.0e-6
