# The game on which QMIX beats VDN (pettingzoo extra).
defaults:
  - pettingzoo
  - _self_

id: longrein.envs.games:TwoStepGame
