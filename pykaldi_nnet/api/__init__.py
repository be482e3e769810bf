"""The Python API, a thin layer on the code of the tools. Import its names from `pykaldi_nnet`."""
