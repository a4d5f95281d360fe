"""A module for each table, with its SQL and the encoding of its rows."""
