"""The classifier and the regressor: their fitted state, their files, and choosing their settings."""
