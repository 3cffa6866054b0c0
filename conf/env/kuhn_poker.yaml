# Poker with three cards, by self-play (pettingzoo extra; turn-based).
defaults:
  - pettingzoo
  - _self_

id: longrein.envs.games:KuhnPoker
opponent: self
