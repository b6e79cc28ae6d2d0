"""Trains and scores one fold."""
