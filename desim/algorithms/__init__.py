"""The built-in algorithms, a file each. They see only the client's interface."""
