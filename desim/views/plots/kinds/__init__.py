"""The plots that the catalogue names. Each draws a Request and returns its first axes; none imports another."""
