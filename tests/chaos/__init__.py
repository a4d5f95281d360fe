"""Seeded chaos scenes. The tests run them briefly, and `bench/chaos.py` at length.

A seed fixes the faults and their order. Thread timing still varies from run to run.
"""
