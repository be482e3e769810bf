"""Training examples: their format, and making, changing, shuffling and merging them."""
