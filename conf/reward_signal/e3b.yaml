# Elliptical episodic bonuses: a bonus for observations unlike the episode's earlier ones.
e3b:
  _target_: longrein.reward_signals.E3B
  strength: 0.001
  gamma: 0.99
  episodic: true
  hidden: [64]
  features: 32
  ridge: 0.1
  lr: 1.0e-3
  epochs: 1
  batch_size: 256
  update_every: 1
  scaling: mean
  whiten_images: true
