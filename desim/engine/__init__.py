"""Runs one algorithm on one network and problem, event by event."""
