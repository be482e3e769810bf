"""nnet1: networks that are a chain of components, their losses and their trainers."""
