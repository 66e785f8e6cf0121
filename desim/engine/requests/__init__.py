"""How each kind of request is played out in simulated time."""
