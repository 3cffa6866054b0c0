# The env's own reward.
extrinsic:
  _target_: longrein.reward_signals.Extrinsic
  strength: 1.0
  gamma: ${oc.select:preset.extrinsic.gamma,0.99}
  episodic: true
  normalize: ${oc.select:preset.extrinsic.normalize,false}
  clip: ${oc.select:preset.extrinsic.clip,null}
