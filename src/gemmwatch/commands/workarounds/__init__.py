"""`gemmwatch workarounds`."""
