"""Judging a user's kernel in the user's own process. public.py exports the names."""
