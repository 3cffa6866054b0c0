# Parallel processes on this machine.
_target_: longrein.launch.local.Local
parallelism: null
wait: true
