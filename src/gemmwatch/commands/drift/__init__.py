"""Record what a model generates, and tell rounding from a fault between two recordings."""
