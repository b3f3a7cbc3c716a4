"""`gemmwatch publish`, and the plugin through which asv reads the journal."""
