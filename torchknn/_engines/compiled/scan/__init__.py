"""The scan engine, which builds nothing: for small jobs, few queries, and many small groups."""
