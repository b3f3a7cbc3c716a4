"""Supervise workers: check and time cases in them, and replace those that fail."""
