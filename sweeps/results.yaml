# @package _global_
# The presets' runs in the manual's results (mujoco and box2d extras).
cases:
  - {env: cartpole, agent: "ppo,dqn,reinforce,vpg,a2c"}
  - {env: pendulum, agent: "td3,ddpg,sac"}
  - {env: pendulum, agent: ppo}
  - {env: mountain_car, agent: dqn, seed: "range(10,15)"}
  - {env: lunar_lander, agent: ppo}
  - {env: halfcheetah, agent: "ppo,ddpg"}
  - {env: halfcheetah, agent: "td3,sac", steps: 100_000, agent.hidden: [128, 128], buffer.batch_size: 128}
  - {env: halfcheetah, agent: sac, steps: 100_000}
  - {env: "walker2d,ant", agent: ppo}
hydra:
  sweeper:
    params:
      seed: range(3)
