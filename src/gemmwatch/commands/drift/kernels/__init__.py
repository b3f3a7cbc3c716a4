"""`gemmwatch drift kernels`."""
