defaults:
  - _self_
  - env: cartpole
  - exploration: stochastic
  - buffer: rollout
  - network: mlp
  - reward_signal: [extrinsic]
  - hook: []
  - logger: none
  - agent: ppo  # after the groups for which it picks a default
  - optional tuned: ${agent}_${env}  # or that of the files which they build on
  - launcher: null
  - sweep: null

seed: 0
steps: 100_000  # over all envs, rounded up to a whole rollout; with a dataset, gradient steps
device: auto  # auto, cpu, cuda or cuda:N
threads: 1
compile: false
dataset: null  # a run's directory, a Minari dataset's directory or id, or a list of them
init: null  # a run whose weights and normalisation this one starts from

eval:
  every: 10_000  # 0: only at the end
  episodes: 20  # 0: no evaluation
  max_steps: null  # cuts an episode; null keeps the env's time limit, and is 30,000 for an env without one
  num_envs: null  # episodes that are played side by side; null is 1 for an env of your own that is not batched
  epsilon: 0.0  # the chance of a random action
  stochastic: false  # sample the actions
  at_start: false  # also evaluate the untrained policy, at step 0
  envs: {}  # NAME: changes to the env's id, kwargs, wrappers or max_episode_steps
  stop_at: null  # finish once an evaluation reaches this return
log:
  every: 1000
checkpoint:
  every_seconds: 120
  snapshot_every: 0  # keep the policy every so many steps

# Agents and tuned presets put values for other groups here, under an option's name. An option reads only
# its own section, so swapping a group never meets a key that was meant for another.
preset: {}

hydra:
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_${unique:}
  sweep:
    dir: ${hydra.run.dir}
