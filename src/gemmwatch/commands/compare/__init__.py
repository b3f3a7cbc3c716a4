"""`gemmwatch compare`."""
