#!/bin/bash
# The job of `asc-dist doctor --slurm PROFILE`, which submits it and prints what it has found.
#SBATCH --ntasks-per-node=1
set -eo pipefail

# Set-up lines, such as `module load`, go here.

exec asc-dist job doctor "$@"
