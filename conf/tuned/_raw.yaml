# @package _global_
# For presets that were tuned without normalisation, as in the papers. One may turn that of observations on again.
agent: {normalize_observations: false}
preset:
  extrinsic: {normalize: false}
