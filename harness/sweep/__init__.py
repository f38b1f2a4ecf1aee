"""From a list of configs to packs of runs: which may start, in which folders, together with which, and where."""
