"""nnet3: networks that are a graph of components, compiled to commands for each request."""
