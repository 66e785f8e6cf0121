"""Tidy tables computed from run folders."""
