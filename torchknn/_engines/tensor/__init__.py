"""Engines that run on any torch device. They differ in their screens, and share one finish (engine.py)."""
