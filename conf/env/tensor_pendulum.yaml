# Pendulum written in PyTorch, which compiles into one program with the policy (continuous).
defaults:
  - pendulum
  - _self_

id: longrein.envs.tensor_tasks:TensorPendulum
max_episode_steps: 200
