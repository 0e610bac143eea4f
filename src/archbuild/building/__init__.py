"""What every build makes from a plan."""
