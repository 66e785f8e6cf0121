"""What a run spent in privacy, and what its messages give away."""
