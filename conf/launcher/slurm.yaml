# A SLURM job array that survives time limits and preemption.
_target_: longrein.launch.slurm.Slurm
partition: null  # the cluster's default
account: null
qos: null
constraint: null
time: "4:00:00"  # Keep the quotes: YAML reads it as a number without them.
gpus: 1
cpus: null  # per job; by default what its runs use
memory: null  # per job, such as 16G; by default 3G for each run, plus its buffer
pack: 1  # runs that share a job and its GPU
parallelism: 256  # jobs at once
max_requeues: 100  # after time limits
setup: []  # shell lines, run before the job starts
sbatch: {}  # any other flags, such as {gres: "gpu:a100:1"}; false leaves one out, as in {mem: false}
srun: []  # further arguments of srun
warning_seconds: null  # before the time limit; by default 120, or a quarter of it
logs: null  # by default slurm/ in the sweep's directory
wait: true  # false: submit and return
