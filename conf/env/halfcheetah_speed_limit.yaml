# HalfCheetah with a cost of 1 for each step above a speed (continuous; mujoco extra).
defaults:
  - halfcheetah
  - _self_

wrappers:
  - {_target_: longrein.envs.costs.SpeedCost, speed: 3.2096}
info: {cost: sum}
