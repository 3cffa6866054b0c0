# Weights & Biases; offline when not logged in.
_target_: longrein.loggers.Wandb
project: longrein
entity: null
group: null  # by default, shared by the seeds of one config
name: null
tags: []
mode: auto  # auto, online or offline
