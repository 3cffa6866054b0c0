# NovelD: a bonus for a step to a more novel observation, once in each episode.
noveld:
  _target_: longrein.reward_signals.NovelD
  strength: 0.001
  gamma: 0.99
  episodic: true
  alpha: 0.5
  hash_bits: 32
  hidden: [64, 64]
  features: 32
  lr: 1.0e-3
  epochs: 1
  batch_size: 256
  update_every: 1
  scaling: mean
  whiten_images: true
