"""Reports that both the commands and the builds show."""
