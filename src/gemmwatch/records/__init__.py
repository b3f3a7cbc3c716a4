"""What a case gave, and the one definition of how two such results compare."""
