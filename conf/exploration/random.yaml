# Uniformly random actions.
_target_: longrein.exploration.Random
random_steps: 0
