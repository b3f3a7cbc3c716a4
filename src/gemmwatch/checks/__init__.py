"""Judge one kernel on one case, in this process."""
