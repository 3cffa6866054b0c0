# @package _global_
# As in the paper, the agents act at random throughout, so that every joint action is seen alike.
steps: 5000
eval: {every: 1000, episodes: 1}
preset:
  epsilon_greedy: {epsilon: 1.0}
