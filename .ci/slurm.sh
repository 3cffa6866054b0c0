#!/bin/bash
# A real SLURM cluster on loopback, for tests. Run as root.
#   apt-get install --no-install-recommends slurmctld slurmd slurm-client munge
#   slurm.sh up DIR; export SLURM_CONF=DIR/slurm.conf; ...; slurm.sh down DIR
# The partition "gpu" has one node with two stand-in GPUs, and "pair" has a second node too.
# Jobs in the partition "urgent" preempt the others. A requeued job restarts in about 10 s.
# An array holds two jobs. There is no accounting daemon, so sacct does not work.
set -eu
[ $# = 2 ] || { echo "usage: slurm.sh up|down DIR" >&2; exit 2; }
dir=$(realpath -m "$2")
host=$(hostname -s)
nodes="first second"
export SLURM_CONF=$dir/slurm.conf

if [ "$1" = down ]; then
  scancel --me || true
  for _ in $(seq 100); do [ -z "$(squeue -h)" ] && break; sleep .2; done
  for daemon in $nodes slurmctld munged; do
    pid=$(cat "$dir/$daemon.pid")
    kill "$pid"
    for _ in $(seq 50); do kill -0 "$pid" 2>/dev/null || break; sleep .1; done
  done
  exit
fi

mkdir -p "$dir/state" "$dir"/spool/{first,second}
chmod 755 "$dir"
[ -e "$dir/munge.key" ] || mungekey -c -k "$dir/munge.key"
for i in 0 1; do [ -e "$dir/gpu$i" ] || mknod "$dir/gpu$i" c 1 3; done
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=16817
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$dir/munge.sock,cred_expire=5
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/%n.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
JobCompType=jobcomp/filetxt
JobCompLoc=$dir/jobcomp.txt
JobRequeue=1
MaxArraySize=2
KillWait=5
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=first NodeHostname=$host NodeAddr=127.0.0.1 Port=16818 CPUs=8 RealMemory=16000 Gres=gpu:2
NodeName=second NodeHostname=$host NodeAddr=127.0.0.1 Port=16819 CPUs=8 RealMemory=16000
PartitionName=pair Nodes=ALL MaxTime=INFINITE PriorityTier=1
PartitionName=gpu Nodes=first Default=YES MaxTime=INFINITE PriorityTier=1
PartitionName=urgent Nodes=first MaxTime=INFINITE PriorityTier=2
END
echo "NodeName=first Name=gpu File=$dir/gpu[0-1] Flags=nvidia_gpu_env" > "$dir/gres.conf"
# slurmd refuses to start without this file, although no cgroup is used.
printf 'CgroupPlugin=cgroup/v1\nCgroupMountpoint=%s/nocgroup\n' "$dir" > "$dir/cgroup.conf"

munged --socket="$dir/munge.sock" --key-file="$dir/munge.key" --pid-file="$dir/munged.pid" \
  --log-file="$dir/munged.log" --seed-file="$dir/munged.seed"
slurmctld -c
for node in $nodes; do slurmd -c -N "$node"; done
for _ in $(seq 150); do [ "$(sinfo -h -p pair -o %t)" = idle ] && exit; sleep .1; done
echo "the nodes did not come up: see the logs in $dir" >&2
exit 1
