#!/usr/bin/env bash
# One allocation with a worker in each task. Near its walltime the job queues itself again, and a script that fits
# with checkpoint= goes on where it stopped. Submit it from the folder that holds deploy/, or set DFDA_DEPLOY.
#
#   DFDA_INTERFACE=ib0 sbatch --nodes 4 deploy/slurm.sbatch fit.py [ARGUMENTS]
#
#SBATCH --job-name=dfda
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

again() {
  if ((${SLURM_RESTART_COUNT:-0} >= ${DFDA_MAX_RESTARTS:-20})); then
    echo "The walltime is near, and the job has used its restarts (DFDA_MAX_RESTARTS)." >&2
  else
    scontrol requeue "$SLURM_JOB_ID"
  fi
  wait $!
}
trap again USR1

tasks_here=${SLURM_NTASKS_PER_NODE:-1}
export DFDA_WORKERS=${SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * tasks_here))} DFDA_THREADS=$SLURM_CPUS_PER_TASK
# A tenth is left for the scheduler and the script, which share the first node.
export DFDA_MEMORY=${DFDA_MEMORY:-$((SLURM_MEM_PER_NODE * 9 / 10 / tasks_here))MiB}

"${DFDA_DEPLOY:-$SLURM_SUBMIT_DIR/deploy}/allocation.sh" \
  srun --ntasks "$DFDA_WORKERS" --cpus-per-task "$DFDA_THREADS" --kill-on-bad-exit=0 --wait=0 -- "$@" &
wait $! # in the background, or the signal would not be handled until the end
