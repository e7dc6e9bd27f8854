#!/usr/bin/env bash
# Runs a dmca command until it is done, over as many time limits and preemptions as it takes:
#     sbatch resume.sbatch dmca fit data.zarr --out result
#SBATCH --job-name=dmca
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# In the background, since bash runs no trap while it waits for a command in the foreground.
"$@" --resume &
pid=$!

stop_command() {
    kill -TERM "$pid"
    wait "$pid" # dmca saves a checkpoint first
}

# The time limit is near. A run that finishes in spite of the signal is not requeued.
trap 'stop_command || scontrol requeue "$SLURM_JOB_ID"; exit $?' USR1
# Preempted or cancelled. Slurm decides whether the job comes back.
trap 'stop_command; exit $?' TERM
wait "$pid"
