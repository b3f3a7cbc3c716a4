"""Running a watched program, and what its log says: calls, their cases, and coverage."""
