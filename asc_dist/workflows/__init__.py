"""One user's job each, callable from Python."""
