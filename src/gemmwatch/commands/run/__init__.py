"""`gemmwatch run`."""
