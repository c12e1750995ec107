"""Timing cardinf beside its peers: `python3 run.py benchmark`."""
