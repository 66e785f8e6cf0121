"""Bytes to rows, for the readers of networks and of data sets."""
