#!/bin/bash
# A CP fit for each index of a job array. The arguments are those of `hpctensor cp`, in which %a
# stands for the index:
#   sbatch --array=4,8,16 array.sbatch X.h5 --rank %a -o rank-%a.h5
#   sbatch --array=1-20 array.sbatch X.h5 --rank 16 --seed %a -o seed-%a.h5
# Options before the script's name override these. The resources are those of each fit.
#SBATCH --job-name=hpctensor
#SBATCH --array=1-4
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=1:00:00
set -eu

# The fits must not write over each other.
previous=
for word in "$@"; do
  if [[ $previous =~ ^(-o|--output|--checkpoint)$ || $word =~ ^(-o.|--output=|--checkpoint=) ]] &&
    [[ $word != *%a* ]]; then
    echo "Error: every fit would write $word. Put %a in the name, as in model-%a.h5." >&2
    exit 2
  fi
  previous=$word
done

# srun starts Open MPI through PMIx, and the MPICH family through PMI-2.
if [[ $(mpiexec --version 2>&1) =~ Open\ MPI|OpenRTE ]]; then mpi=pmix; else mpi=pmi2; fi
export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-$mpi}

# Since SLURM 22.05, srun does not inherit --cpus-per-task.
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  hpctensor cp "${@//[%]a/$SLURM_ARRAY_TASK_ID}"
