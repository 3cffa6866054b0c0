# A SLURM job array that survives time limits and preemption.
_target_: longrein.launch.slurm.Slurm
partition: null
account: null
qos: null
constraint: null
time: "4:00:00"  # Keep the quotes: YAML reads it as a number without them.
nodes: 1
gpus: 1
cpus: null
memory: null
pack: 1
parallelism: 256
max_requeues: 100
setup: []
sbatch: {}
srun: []
warning_seconds: null
logs: null
wait: true
