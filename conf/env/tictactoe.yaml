# Tic-tac-toe by self-play (pettingzoo extra; turn-based, with masks).
defaults:
  - pettingzoo
  - _self_

id: classic/tictactoe-v3
opponent: self
