# A sample from the policy's own distribution.
_target_: longrein.exploration.Stochastic
random_steps: ${oc.select:preset.random_steps,0}
