# The entry of the env's info that reward_signal.info.key names, as a reward.
info:
  _target_: longrein.reward_signals.Info
  key: null
  strength: 1.0
  gamma: ${oc.select:reward_signal.extrinsic.gamma,0.99}
  episodic: true
  rare: false
  penalty: false
  normalize: null
