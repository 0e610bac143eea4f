"""What the wrapper backends add to the backends that they wrap."""
