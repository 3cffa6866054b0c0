# MiniGrid from the agent's view; env.id picks the task (minigrid extra).
defaults:
  - _base
  - _self_

id: MiniGrid-DoorKey-5x5-v0
wrappers:
  - longrein.envs.minigrid.OneHotView
