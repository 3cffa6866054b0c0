# Any Gymnasium env: set env.id to Name-v0, or to module:Name for your own class or id.
defaults:
  - _base
  - _self_

id: ???
