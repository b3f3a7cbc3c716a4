"""Intervals, stopping rules and searches. Nothing here does I/O or reads a clock."""
