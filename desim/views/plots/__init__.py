"""Figures. Importing any module here loads seaborn, so callers import them only when they draw."""
