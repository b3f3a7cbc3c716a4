"""`gemmwatch check`."""
