"""Tidy tables computed from one run folder."""
