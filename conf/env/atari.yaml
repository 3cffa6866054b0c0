# @package _global_
# Atari with the standard preprocessing; env.id picks the game (atari extra).
defaults:
  - _base@env
  - _self_

env:
  id: ALE/Pong-v5
  kwargs:
    frameskip: 1  # The wrapper skips, so that it can take the maximum of two frames.
  wrappers:
    - {_target_: gymnasium.wrappers.AtariPreprocessing, noop_max: 30, frame_skip: 4, screen_size: 84}
    - {_target_: gymnasium.wrappers.FrameStackObservation, stack_size: 4}
  reseed_every: 10_000  # Seeding reloads the game, which is slow.

steps: 10_000_000
eval: {every: 250_000, episodes: 10}
log: {every: 10_000}
preset:
  extrinsic: {clip: 1.0}  # for learning only: logged scores are the game's own
