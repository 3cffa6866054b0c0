# Replay in which most samples get a goal that their episode achieved.
defaults:
  - replay
  - _self_

_target_: longrein.buffers.Hindsight
strategy: future
goals: 4
info: []
