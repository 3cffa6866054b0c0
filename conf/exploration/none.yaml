# The deterministic action.
_target_: longrein.exploration.NoExploration
random_steps: ${oc.select:preset.random_steps,0}
