"""One reader for each layout that `prepare` takes."""
