# A batched scenario of VMAS; env.id picks it (vmas extra).
defaults:
  - _several_agents
  - _self_

_target_: longrein.envs.VMAS
id: navigation
batched: true
max_episode_steps: 100
num_envs: 60
