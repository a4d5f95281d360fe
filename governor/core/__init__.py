"""What a host calls: the governor, its sessions, and the attempt loop."""
