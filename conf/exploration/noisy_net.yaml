# Layers with learned noise.
_target_: longrein.exploration.NoisyNet
initial_sigma: ${oc.select:preset.noisy_net.initial_sigma,0.5}
random_steps: ${oc.select:preset.random_steps,0}
