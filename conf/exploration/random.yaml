# Uniformly random actions.
_target_: longrein.exploration.Random
