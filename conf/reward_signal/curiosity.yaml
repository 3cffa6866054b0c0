# The Intrinsic Curiosity Module: a bonus for unforeseen outcomes.
curiosity:
  _target_: longrein.reward_signals.Curiosity
  strength: ${oc.select:preset.curiosity.strength,0.01}
  gamma: ${oc.select:preset.curiosity.gamma,0.9}
  episodic: true
  hidden: [64]
  features: 32
  forward_weight: 0.2  # The inverse model gets the rest.
  lr: 3.0e-3
  epochs: 4
  batch_size: 256
  update_every: 1
  scaling: mean
  whiten_images: true
