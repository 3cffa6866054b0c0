# Three agents cover three landmarks (pettingzoo extra; discrete, or continuous for agents that need that).
defaults:
  - pettingzoo
  - _self_

id: mpe/simple_spread-v4
kwargs:
  continuous_actions: ${when:agent._target_,[longrein.agents.TD3,longrein.agents.SAC],true,false}
