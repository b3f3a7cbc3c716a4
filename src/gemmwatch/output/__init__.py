"""Wording and tables that several commands share."""
