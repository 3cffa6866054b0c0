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
steps: 100_000
device: auto
threads: 1
processes: 1
processes_timeout: 600
compile: false
deterministic: true
dataset: null
init: null

eval:
  every: 10_000
  episodes: 20
  max_steps: null
  num_envs: null
  epsilon: 0.0
  stochastic: false
  at_start: false
  envs: {}
  stop_at: null
  patience: null
  min_change: 0.0
  best_by: eval/return
  best_is: highest
  opponents: []
  video_every: 0
log:
  every: 1000
checkpoint:
  every_seconds: 120
  snapshot_every: 0
  pause_at: null

# Agents and tuned presets put values for other groups here, under an option's name. An option reads only
# its own section, so swapping a group never meets a key that was meant for another.
preset: {}

hydra:
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_${unique:}
  sweep:
    dir: ${hydra.run.dir}
