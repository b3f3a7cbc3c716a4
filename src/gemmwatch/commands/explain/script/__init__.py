"""Write the standalone script that shows a failure. Nothing here runs it."""
