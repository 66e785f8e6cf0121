"""Descriptions of who talks to whom, over what links, and what fails when."""
