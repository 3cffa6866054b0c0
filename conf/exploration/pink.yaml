# Coloured noise on continuous actions, correlated at every time scale.
_target_: longrein.exploration.Pink
exponent: 1.0
sigma: ${oc.select:preset.pink.sigma,0.3}
length: 1000
random_steps: ${oc.select:preset.random_steps,0}
