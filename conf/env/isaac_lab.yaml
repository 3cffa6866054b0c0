# A task of Isaac Lab 3, which you install yourself; env.id picks it.
defaults:
  - simulator
  - _self_

_target_: longrein.envs.IsaacLab
id: Isaac-Cartpole-Direct
final_observation: previous  # Working out the true one advances every env's frame stacks and filters.
