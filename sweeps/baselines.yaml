# @package _global_
# The distributional and normalised agents, with their presets (mujoco and minatar extras).
cases:
  - {env: "cartpole,acrobot", agent: qr_dqn, seed: range(5)}
  - {env: cartpole, agent: "rainbow,pqn"}
  - {env: pendulum, agent: droq, seed: range(5)}
  - {env: minatar, agent: "pqn,ppo"}
  - {env: halfcheetah, agent: xqc, seed: range(5)}
  - {env: "hopper,walker2d,ant,humanoid", agent: xqc}
  - {env: halfcheetah, agent: "tqc,crossq"}
hydra:
  sweeper:
    params:
      seed: range(3)
