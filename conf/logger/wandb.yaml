# Weights & Biases; offline when not logged in.
# A key that is null leaves the choice to wandb's own settings and variables.
_target_: longrein.loggers.Wandb
entity: null
group: null  # by default, shared by the seeds of one config
name: null
tags: []
mode: auto  # auto, online, offline or disabled
project: null  # by default, longrein
notes: null
job_type: null
