"""From requests to numbers: sampling, batching, clipping and noise. There is no clock here."""
