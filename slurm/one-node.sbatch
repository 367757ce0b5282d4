#!/bin/bash
# A CP fit on one node. The arguments are those of `hpctensor cp`:
#   sbatch one-node.sbatch X.h5 --rank 16 -o model.h5
# Options before the script's name override these:
#SBATCH --job-name=hpctensor
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --time=1:00:00
set -eu

# srun starts Open MPI through PMIx, and the MPICH family through PMI-2.
if [[ $(mpiexec --version 2>&1) =~ Open\ MPI|OpenRTE ]]; then mpi=pmix; else mpi=pmi2; fi
export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-$mpi}

# Since SLURM 22.05, srun does not inherit --cpus-per-task.
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" hpctensor cp "$@"
