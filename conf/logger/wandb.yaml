# Weights & Biases; offline when not logged in.
# A key that is null leaves the choice to wandb's own settings and variables.
_target_: longrein.loggers.Wandb
entity: null
group: null
name: null
tags: []
mode: auto
project: null
notes: null
job_type: null
