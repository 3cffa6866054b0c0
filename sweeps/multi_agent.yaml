# @package _global_
# Teams on two particle tasks and the two-step game, and self-play in two games (pettingzoo extra).
cases:
  - {agent: mappo, env: simple_spread, seed: "range(1,4)"}
  - {agent: vdn, env: simple_spread}
  - {agent: mappo, env: speaker_listener}
  - {agent: "vdn,qmix", env: two_step_game}
  - {agent: dqn, env: tictactoe}
  - {agent: ppo, env: kuhn_poker}
hydra:
  sweeper:
    params:
      seed: range(3)
