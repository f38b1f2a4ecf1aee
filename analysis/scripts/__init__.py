"""Short analyses to read, run and copy. Each takes sweep folders as its arguments."""
