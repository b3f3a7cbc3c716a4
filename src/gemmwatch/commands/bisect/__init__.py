"""`gemmwatch bisect`."""
