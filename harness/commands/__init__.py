"""The Hydra application, and the commands that train nothing. `run` is in sweep/, and `serve` in serve/."""
