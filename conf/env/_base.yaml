_target_: longrein.envs.GymEnv
kwargs: {}
wrappers: []  # import paths, or {_target_: path, argument: value}
max_episode_steps: null  # null keeps the env's own limit
num_envs: ${oc.select:preset.num_envs,1}
workers: 0  # subprocesses that share the envs; 0 steps them in this process
reseed_every: 1000  # a resume replays at most twice this many steps of an env, plus two episodes
batched: false  # one natively batched env
exclusive: false  # a process for each instance
action_mask: false
action_limit: null  # narrows the bounds of continuous actions to plus and minus this; `bounds` keeps wide ones
images: auto  # or channels_first, channels_last, none
info: null  # entries of the info to log, as KEY: last, sum, mean or max
