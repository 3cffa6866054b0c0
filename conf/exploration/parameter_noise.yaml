# Adaptive noise on the policy's weights, drawn once per episode.
_target_: longrein.exploration.ParameterNoise
initial_sigma: ${oc.select:preset.parameter_noise.initial_sigma,0.05}
target_distance: ${oc.select:preset.parameter_noise.target_distance,0.2}
adapt_every: ${oc.select:preset.parameter_noise.adapt_every,10}
random_steps: ${oc.select:preset.random_steps,0}
epsilon: null
