# @package _global_
# Hindsight replay on bit flipping and in a maze (robotics extra).
cases:
  - {env: bit_flipping, agent: dqn, buffer: "hindsight,replay"}
  - {env: point_maze, agent: sac, buffer: hindsight}
hydra:
  sweeper:
    params:
      seed: range(3)
