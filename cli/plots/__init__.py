"""Results as pictures. Only a command that is asked for one imports matplotlib."""
