"""Keeps what `archbuild tune` has proved, and tells a build which of it still holds."""
