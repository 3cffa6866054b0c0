# Coloured noise on continuous actions, correlated at every time scale.
_target_: longrein.exploration.Pink
exponent: 1.0  # 0 is white, 2 is red
sigma: ${oc.select:preset.pink.sigma,0.3}  # in half-ranges; null takes a stochastic policy's own spread
length: 1000  # steps drawn at once; best an episode's
random_steps: ${oc.select:preset.random_steps,0}
