# Flip bits to match a goal; env.kwargs.bits says how many (discrete; goals).
defaults:
  - _base
  - _self_
id: longrein.envs.tasks:BitFlipping
kwargs: {bits: 20}
