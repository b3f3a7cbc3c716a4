"""The stored records of every run."""
