"""The definitions that every engine and model shares: inputs, the distance, the tie rule and the vote."""
