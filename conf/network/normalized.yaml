# Like mlp, with the norm on the input as well, and without biases before it.
defaults:
  - mlp
  - _self_

_target_: longrein.networks.Normalized
norm: batch
