"""The screen engine, for many columns."""
