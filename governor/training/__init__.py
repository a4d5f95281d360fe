"""Training the local classifier. It needs the `train` extra."""
