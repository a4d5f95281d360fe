"""The supervisor and the six actors."""
