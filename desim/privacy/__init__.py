"""Noise mechanisms, and the privacy that their releases spend."""
