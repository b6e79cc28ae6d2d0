"""Sources, the data copy and folds."""
