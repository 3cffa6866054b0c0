# A sample from the softmax of the action values.
_target_: longrein.exploration.SoftQ
temperature: ${oc.select:preset.soft_q.temperature,1.0}
random_steps: ${oc.select:preset.random_steps,0}
