"""Run and sweep folders, opened for reading. All the other views are computed from these."""
