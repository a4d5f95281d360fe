"""The ledger. The host uses `client`, and only the worker process opens the database."""
