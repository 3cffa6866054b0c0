# Independent normal noise on continuous actions.
_target_: longrein.exploration.Gaussian
sigma: ${oc.select:preset.gaussian.sigma,0.1}
random_steps: ${oc.select:preset.random_steps,0}
