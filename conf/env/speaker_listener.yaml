# One agent tells another where to go (pettingzoo extra; two groups).
defaults:
  - simple_spread
  - _self_

id: mpe/simple_speaker_listener-v4
