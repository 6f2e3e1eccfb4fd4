"""Results as text and tables for people, and as JSON."""
