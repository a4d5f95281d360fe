"""Exporters, on top of `Governor.subscribe`. Run one in a task; it ends when the governor closes.

None of them exports a user id, a session id or any text.
"""
