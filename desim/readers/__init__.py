"""Networks from files of measurements."""
