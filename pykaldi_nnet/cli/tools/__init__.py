"""One module for each tool, holding one function of the same name."""
