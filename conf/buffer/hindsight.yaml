# Replay in which most samples get a goal that their episode achieved.
defaults:
  - replay
  - _self_

_target_: longrein.buffers.Hindsight
strategy: future  # future, final or episode
goals: 4  # relabelled samples for each real one
info: []  # the entries of a step's info that compute_reward reads
