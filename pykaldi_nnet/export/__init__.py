"""Other forms of a model or computation: ONNX graphs and pictures."""
