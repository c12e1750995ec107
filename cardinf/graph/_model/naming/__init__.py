"""Between the names and labels that users give, and the numbers of variables and states."""
