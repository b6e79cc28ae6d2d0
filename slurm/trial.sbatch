#!/bin/bash
# One trial of `asc-dist tune --slurm`, whose number is the task's index. It takes its settings from the trials that
# have ended by then, and trains and requeues as train.sbatch does.
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -eo pipefail
trap '' USR1 # the warning would kill this shell during the set-up

# Set-up lines, such as `module load`, go here.

exec asc-dist job trial "$@" # exec, because SLURM warns this process only
