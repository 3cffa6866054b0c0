# CartPole written in PyTorch, which compiles into one program with the policy (discrete).
defaults:
  - cartpole
  - _self_

id: longrein.envs.tensor_tasks:TensorCartPole
max_episode_steps: 500
