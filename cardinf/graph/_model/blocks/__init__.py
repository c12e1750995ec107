"""The record of each kind of `add_*` call, a `Block`."""
