"""The formula: its names, expressions and terms, and the roles that it gives to columns."""
