"""Shrink a failure, map where it strikes, and write a script that shows it."""
