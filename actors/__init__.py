"""The six actors, their supervisor, and `system`, which connects them."""
