#!/bin/bash
# A CP fit on one node: sbatch one-node.sbatch X.h5 --rank 16 -o model.h5
#SBATCH --job-name=hpctensor --nodes=1 --ntasks=2 --time=1:00:00
exec mpiexec -n "$SLURM_NTASKS" hpctensor cp "$@"
