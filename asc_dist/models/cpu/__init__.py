"""Layers restated for speed on a CPU. Each computes what its stock counterpart does."""
