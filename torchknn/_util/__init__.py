"""Plumbing with no neighbours in it: errors, option checks, devices, threads and atomic writes."""
