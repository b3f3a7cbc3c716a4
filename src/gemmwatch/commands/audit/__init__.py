"""`gemmwatch audit`."""
