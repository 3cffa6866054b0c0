# Any Gymnasium env: set env.id to Name-v0, or module:Name-v0 for your own.
defaults:
  - _base
  - _self_

id: ???
