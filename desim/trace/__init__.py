"""The run folder: its format, writing and reading."""
