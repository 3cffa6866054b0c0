# One of EnvPool's batched envs; env.id picks it (envpool extra).
defaults:
  - _base
  - _self_

_target_: longrein.envs.EnvPool
id: CartPole-v1
batched: true
