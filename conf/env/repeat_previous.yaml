# POPGym: name the suit of an earlier card (discrete; needs memory; popgym extra).
defaults:
  - _base
  - _self_
id: popgym:popgym-RepeatPreviousEasy-v0
