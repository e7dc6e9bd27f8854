# A Slurm of one node. A job is requeued twice and resumes; then workers run as jobs.
source "$CHECKOUT/.ci/deployments/common.sh"

host=$(hostname -s)
export SLURM_CONF=$PWD/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$PWD/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
NodeName=$host NodeAddr=127.0.0.1 CPUs=3 RealMemory=8000
PartitionName=debug Nodes=ALL Default=YES State=UP
END
mkdir state spool
ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, getaddrinfo finds no IPv4
mungekey --create --keyfile munge.key
munged --foreground --force --key-file "$PWD/munge.key" --socket "$PWD/munge.socket" \
    --pid-file "$PWD/munge.pid" --seed-file "$PWD/munge.seed" &>munge.log &
wait_until test -S munge.socket
slurmctld -D &>slurmctld.log &
slurmd -D &>slurmd.log &

is_node_idle() { [[ $(sinfo --noheader --format %T) == idle ]]; }
is_queue_empty() { [[ -z $(squeue --noheader) ]]; }
submit_job() { sbatch --parsable --cpus-per-task 1 --mem 2G "$CHECKOUT/deploy/slurm/resume.sbatch" "$@"; }
assert_completed() {
    wait_until is_queue_empty
    scontrol show job "$1" >job.log
    grep -q JobState=COMPLETED job.log
}
wait_until is_node_idle

long=(fit data.zarr -k 32 --no-test --paper --max-iter 100)
dmca "${long[@]}" --out uninterrupted --quiet
job=$(submit_job dmca "${long[@]}" --out requeued)
wait_until test -e requeued/.dmca-work/checkpoint/fit/zarr.json
scancel --batch --signal USR1 "$job" # as before the time limit
wait_until grep -q Resuming "slurm-$job.out"
scontrol requeue "$job" # as at a preemption
assert_completed "$job"
grep -q Restarts=2 job.log
[[ $(grep -c "dmca: stopped" "slurm-$job.out") == 2 ]]
assert_same_tables uninterrupted requeued

dmca fit data.zarr -k 8 --out threads --quiet
job=$(submit_job python "$CHECKOUT/deploy/slurm/with_workers.py" --jobs 2 --cores 1 --job-memory 2GB \
    --interface lo fit data.zarr -k 8 --out workers)
assert_completed "$job"
[[ $(grep -l "Registered to: *tls://" slurm-*.out | wc -l) == 2 ]]
assert_same_tables threads workers
