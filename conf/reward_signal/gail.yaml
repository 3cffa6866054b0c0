# Adversarial imitation: a reward for resembling reward_signal.gail.dataset.
gail:
  _target_: longrein.reward_signals.GAIL
  strength: ${oc.select:preset.gail.strength,1.0}
  gamma: ${oc.select:preset.gail.gamma,0.99}
  episodic: true
  dataset: null
  use_actions: true
  hidden: [64, 64]
  gradient_penalty: 1.0
  bottleneck: false
  kl_target: 0.5
  lr: 1.0e-3
  epochs: 4
  batch_size: 256
  update_every: 1
  scaling: mean
  whiten_images: true
