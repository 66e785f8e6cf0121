"""The desim command."""
