"""Sweeps, one YAML file each."""
