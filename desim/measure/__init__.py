"""From reported models to results. There is no clock here."""
