# @package _global_
# Does GAIL learn from its demonstrations, and not just from the sign of its reward?
# It should copy a random policy's early falls, and an expert where short episodes are good. docs/guides/offline.md
# makes the datasets in data/.
cases:
  - {env: cartpole, agent: ppo, reward_signal: [gail], reward_signal.gail.dataset: data/cartpole-falls, seed: "3,4,5"}
  - {env: acrobot, agent: ppo, reward_signal: [gail], reward_signal.gail.dataset: data/acrobot-demos, seed: "3,4,5"}
