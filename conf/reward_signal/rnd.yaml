# Random network distillation: a bonus for unfamiliar observations.
rnd:
  _target_: longrein.reward_signals.RND
  strength: ${oc.select:preset.rnd.strength,0.01}
  gamma: ${oc.select:preset.rnd.gamma,0.9}
  episodic: true
  hidden: [64, 64]
  features: 32
  lr: ${oc.select:preset.rnd.lr,1.0e-3}
  epochs: 4  # on fresh trajectories
  batch_size: 256
  update_every: 1  # on replay: one step per so many of the agent's
  scaling: mean  # by its recent mean, by the spread of its returns, or none
  whiten_images: true
