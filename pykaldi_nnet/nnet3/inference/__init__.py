"""Running a trained network over tables of utterances."""
