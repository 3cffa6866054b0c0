# @package _global_
# DQN on CartPole: plain, with each of five extensions alone, and with all of them.
cases:
  - {}
  - {agent.double: true}
  - {agent.dueling: true}
  - {exploration: noisy_net}
  - {buffer: prioritized}
  - {buffer.n_step: 3}
  - {agent.double: true, agent.dueling: true, exploration: noisy_net, buffer: prioritized, buffer.n_step: 3}
hydra:
  sweeper:
    params:
      agent: dqn
      env: cartpole
      agent.double: false  # whatever another env's preset says
      buffer.n_step: 1
      steps: 50_000
      seed: range(5)
