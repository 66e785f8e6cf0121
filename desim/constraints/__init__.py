"""Feasible sets."""
