"""Engines for sparse rows. An inverted index gives nearly every pair's key without measuring it."""
