"""What the clients learn."""
