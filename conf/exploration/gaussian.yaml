# Independent normal noise on continuous actions.
_target_: longrein.exploration.Gaussian
sigma: ${oc.select:preset.gaussian.sigma,0.1}  # in half-ranges of the action
random_steps: ${oc.select:preset.random_steps,0}
