"""Engines made of torch operations, which run on any device. They differ only in their lower bounds."""
