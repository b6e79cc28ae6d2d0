#!/bin/bash
# Writes a study's best.toml, table and plot, once its trials have ended in whatever way.
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --requeue
#SBATCH --open-mode=append
set -eo pipefail

# Set-up lines, such as `module load`, go here.

exec asc-dist job summary "$@"
