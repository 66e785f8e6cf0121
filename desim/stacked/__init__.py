"""Plays an algorithm's requests round by round, for all clients at once. Each client keeps its own clock."""
