"""Compiled code for factor graphs, one algorithm a file."""
