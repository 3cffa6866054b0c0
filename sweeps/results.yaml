# @package _global_
# The runs behind docs/results.md (mujoco, box2d and minigrid extras).
cases:
  - {env: cartpole, agent: "ppo,dqn,reinforce,vpg,a2c"}
  - env: cartpole
    agent: dqn
    agent.double: true
    agent.dueling: true
    exploration: noisy_net
    buffer: prioritized
    buffer.n_step: 3
  - {env: pendulum, agent: "td3,ddpg,sac"}
  - {env: minigrid, agent: ppo}
  - {env: pendulum, agent: ppo, seed: range(5)}
  - {env: acrobot, agent: "ppo,dqn", seed: range(5)}
  - {env: mountain_car, agent: dqn, seed: range(5)}
  - {env: lunar_lander, agent: ppo}
  - {env: halfcheetah, agent: "ppo,ddpg"}
  - {env: halfcheetah, agent: "td3,sac", steps: 100_000, agent.hidden: [128, 128], buffer.batch_size: 128}
  - {env: halfcheetah, agent: sac, steps: 100_000}
  - {env: "hopper,walker2d,ant", agent: ppo}
hydra:
  sweeper:
    params:
      seed: range(3)
