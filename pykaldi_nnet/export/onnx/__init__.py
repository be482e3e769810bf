"""Networks as ONNX graphs. `nnet1` and `nnet3` hold the two functions that export."""
