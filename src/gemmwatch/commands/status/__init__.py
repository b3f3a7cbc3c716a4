"""`gemmwatch status`."""
