"""Before planning: `components`, `domains`, `barren` variables, `implied` counts."""
