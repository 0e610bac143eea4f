"""Connects build systems to the plan. A hook applies what it is given, and decides nothing."""
