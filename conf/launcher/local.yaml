# Parallel processes on this machine.
_target_: longrein.launch.local.Local
parallelism: null  # as many as cores and memory allow
wait: true  # false: go on in the background
