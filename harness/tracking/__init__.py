"""The run folder and its W&B mirror."""
