"""What a model made of each clip, and the figures that follow from it."""
