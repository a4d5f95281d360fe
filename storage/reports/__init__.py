"""Reads that span many rows: listings, statistics, daily totals and verification."""
