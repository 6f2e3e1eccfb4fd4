"""The search engines. `interface` says what one does, `registry` lists them, and `choice` picks one."""
