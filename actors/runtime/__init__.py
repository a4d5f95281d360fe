"""What every actor is built from: its loop, its mailbox, replies, the clock and events."""
