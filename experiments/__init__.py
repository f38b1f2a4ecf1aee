"""Sweeps, one YAML file each, and the published study: a folder of results per sweep."""
