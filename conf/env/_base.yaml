_target_: longrein.envs.GymEnv
kwargs: {}
wrappers: []  # import paths, or {_target_: path, argument: value}
max_episode_steps: null  # null keeps the env's own limit
num_envs: ${oc.select:preset.num_envs,1}
workers: 0  # subprocesses that share the envs; 0 steps them in this process
reseed_every: 1000  # a resume replays at most this many steps of an env, plus one episode
