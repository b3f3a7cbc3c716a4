"""One package for each command, with its logic and its output."""
