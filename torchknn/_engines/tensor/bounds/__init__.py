"""Lower bounds on distances, in low precision."""
