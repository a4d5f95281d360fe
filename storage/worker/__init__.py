"""The ledger worker: the one process, for each governor, that opens the database.

SQLite's locks belong to a process. A host that merely opened and closed the ledger's file, or
forked, would lose them. Here nothing else runs, and the host's event loop never waits for a disk.

`server` answers the host's reads, and `commit_loop` its batches. `committer` decides what goes
into each commit, and `transaction` carries it out, through `admitting` and `settling`.
"""
