"""`gemmwatch builds`."""
