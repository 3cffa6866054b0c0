# A random action with probability epsilon.
_target_: longrein.exploration.EpsilonGreedy
epsilon: ${oc.select:preset.epsilon_greedy.epsilon,'linear(1.0, 0.05, fraction=0.1)'}
random_steps: ${oc.select:preset.random_steps,0}
