# Keeps an episode's sum of a cost in the env's info under reward_signal.cost.limit.
cost:
  _target_: longrein.reward_signals.Cost
  key: cost
  limit: null
  strength: 1.0
  gamma: ${oc.select:reward_signal.extrinsic.gamma,0.99}
  episodic: true
  rare: false
  integral_gain: 0.05
  proportional_gain: 0.5
  update_every: 250
