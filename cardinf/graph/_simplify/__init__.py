"""Simplifying before planning: `components`, `domains`, `barren` variables, `implied` counts."""
