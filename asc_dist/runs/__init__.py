"""Run folders: their format, what to train in them, and what a path names."""
