"""The optimiser: an analysis, a checker, and the passes that `driver` puts in order."""
