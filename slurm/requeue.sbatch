#!/bin/bash
# A CP fit that saves before its time is up, and requeues itself until it is done. The arguments
# are those of `hpctensor cp`:
#   sbatch requeue.sbatch X.h5 --rank 16 -o model.h5
# Options before the script's name override these:
#SBATCH --job-name=hpctensor
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

# srun starts Open MPI through PMIx, and the MPICH family through PMI-2.
if [[ $(mpiexec --version 2>&1) =~ Open\ MPI|OpenRTE ]]; then mpi=pmix; else mpi=pmi2; fi
export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-$mpi}

# A requeued job keeps its number. The user's own options come later, and so win.
options=(--checkpoint "hpctensor-$SLURM_JOB_ID.checkpoint.h5" --resume)
# The signal is too late for a sweep that takes minutes, so also pass on the time that is left.
left=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%L) || true
if [[ $left =~ ^[0-9:-]+$ ]]; then options+=(--time-limit "$left"); fi

# Each task runs this. Status 75 means "saved, with more to do". srun must not see it, or it would
# kill the tasks that are still exiting and report their status instead. Any other failure ends the
# job. "Incomplete" leaves alone a job that has been cancelled, or requeued from outside.
task='
  hpctensor cp "$@" &
  fit=$!
  trap "kill -USR1 $fit 2>/dev/null" USR1 TERM INT
  while kill -0 $fit 2>/dev/null; do wait $fit; done
  wait $fit
  status=$?
  if [[ $status != 75 ]]; then exit $status; fi
  if [[ $SLURM_PROCID == 0 ]]; then scontrol requeue Incomplete "$SLURM_JOB_ID"; fi
'
trap : TERM # when cancelled or preempted, stay until the tasks have saved

# Since SLURM 22.05, srun does not inherit --cpus-per-task.
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  bash -c "$task" task "${options[@]}" "$@"
