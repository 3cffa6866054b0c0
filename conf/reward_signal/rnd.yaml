# Random network distillation: a bonus for unfamiliar observations.
rnd:
  _target_: longrein.reward_signals.RND
  strength: ${oc.select:preset.rnd.strength,0.01}
  gamma: ${oc.select:preset.rnd.gamma,0.9}
  episodic: true
  hidden: [64, 64]
  features: 32
  lr: ${oc.select:preset.rnd.lr,1.0e-3}
  epochs: 4
  batch_size: 256
  update_every: 1
  scaling: mean
  whiten_images: true
