"""`gemmwatch trace`."""
