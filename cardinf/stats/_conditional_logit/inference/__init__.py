"""What follows from a fit: likelihood `ratio` tests on a `profile`, and `prediction`."""
