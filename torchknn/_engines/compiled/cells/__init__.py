"""The cells engine: the screen, on just the clusters of rows that a query can reach."""
