"""Starts, follows and ends processes, on this machine and on SLURM."""
