# @package _global_
# Cloning, return conditioning, DAgger and GAIL, on the datasets that docs/guides/offline.md makes in data/.
cases:
  - {env: cartpole, agent: bc, dataset: data/cartpole-expert}
  - {env: cartpole, agent: dt, dataset: [data/cartpole-expert, data/cartpole-random], agent.target_return: 500}
  - {env: cartpole, agent: ppo, reward_signal: [gail], reward_signal.gail.dataset: data/cartpole-demos, seed: "3,4,5"}
  - {env: pendulum, agent: dt, dataset: data/pendulum-expert}
  - {env: pendulum, agent: bc, hook: [teacher], hook.teacher.run: data/td3_pendulum}
  - env: pendulum
    agent: sac
    steps: 10_000
    reward_signal: [gail]
    reward_signal.gail.dataset: data/pendulum-demos
    reward_signal.gail.update_every: 4
    seed: 3,4,5
hydra:
  sweeper:
    params:
      seed: range(3)
