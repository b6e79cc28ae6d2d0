"""Queues, follows and cancels SLURM jobs."""
