"""Training on examples, and measuring a network on them."""
