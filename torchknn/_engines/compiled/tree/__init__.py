"""The tree engine, for few columns."""
