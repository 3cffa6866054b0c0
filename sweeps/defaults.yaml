# @package _global_
# The bare defaults, mostly on envs that had no part in choosing them (mujoco, box2d and minigrid extras).
compile: true
eval: {every: 0}
log: {every: 10_000}
cases:
  - {agent: ppo, env: acrobot, steps: 300_000}
  - {agent: ppo, env: minigrid, steps: 200_000}
  - {agent: ppo, env: "lunar_lander,hopper", steps: 1_000_000}
  - {agent: "dqn,rainbow", env: acrobot}
  - {agent: dqn, env: mountain_car, steps: 120_000}
  - {agent: xqc, env: hopper}
  - agent: ppo
    env: acrobot
    steps: 300_000
    env.wrappers: [{_target_: longrein.envs.units.Rescaled, scale: 1000, reward_scale: 1000}]
  - agent: dqn
    env: acrobot
    env.wrappers: [{_target_: longrein.envs.units.Rescaled, scale: 0.001, reward_scale: 0.001}]
  - agent: rainbow
    env: acrobot
    env.wrappers: [{_target_: longrein.envs.units.Rescaled, shift: 1000, reward_scale: 1000}]
  - agent: sac
    env: pendulum
    steps: 20_000
    env.wrappers: [{_target_: longrein.envs.units.Rescaled, scale: 1000, shift: 1000, reward_scale: 0.001}]
hydra:
  sweeper:
    params:
      tuned: "null"
      seed: range(3)
