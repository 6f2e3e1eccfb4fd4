"""The one search, and the calls that are plain fronts on it."""
