"""Adapters. Each is a thin layer over the attempt loop, and imports its SDK only when used."""
