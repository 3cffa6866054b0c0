# @package _global_
# For presets that were tuned on the env's own observations and rewards, as in the papers.
agent: {normalize_observations: false}
preset:
  extrinsic: {normalize: false}
