"""Tables, plots and reports. They see only a run folder."""
