# MinAtar's small Atari games; env.id picks one (minatar extra).
defaults:
  - _base
  - _self_

id: MinAtar/Breakout-v1
wrappers:
  - longrein.envs.minatar.FreshStart
