"""From the arguments to clean rows: `inputs`, through `columns`, `missing` and `design`."""
