"""All that an algorithm sees. It knows no engine."""
