"""Judging the calls of a running program, for `gemmwatch audit` and `gemmwatch.audit`."""
