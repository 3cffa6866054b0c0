# @package _global_
# Tasks that need memory, with and without it (popgym extra).
cases:
  - {env: cartpole_no_velocity, agent: "ppo,dqn", network.memory: "gru,none"}
  - {env: pendulum_no_velocity, agent: sac}
  - {env: repeat_previous, agent: ppo}
  - {env: corridor, agent: "a2c,vpg,reinforce,dqn"}
  - {env: corridor, agent: ppo, seed: "10,11,12"}
  - {env: corridor, agent: ppo, env.kwargs.masked: true, env.action_mask: true, seed: "10,11,12"}
  - {env: corridor_continuous, agent: sac}
  - {env: corridor_continuous, agent: "ddpg,td3", seed: "10,11,12"}
hydra:
  sweeper:
    params:
      seed: range(3)
