#!/bin/bash
# A CP fit on several nodes, with threads. The arguments are those of `hpctensor cp`:
#   sbatch --nodes=8 --cpus-per-task=32 many-nodes.sbatch X.h5 --rank 16 -o model.h5
# Ask for a task for each socket or NUMA domain, with all of its cores: each runs one thread.
# Options before the script's name override these:
#SBATCH --job-name=hpctensor
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=8
#SBATCH --time=1:00:00
set -eu

# srun starts Open MPI through PMIx, and the MPICH family through PMI-2.
if [[ $(mpiexec --version 2>&1) =~ Open\ MPI|OpenRTE ]]; then mpi=pmix; else mpi=pmi2; fi
export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-$mpi}

# A value left in the submitting shell would lower the count of threads.
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK

# Since SLURM 22.05, srun does not inherit --cpus-per-task.
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" hpctensor cp "$@"
