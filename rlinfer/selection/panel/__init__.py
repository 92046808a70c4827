"""Whether a table needs the panel model, and which parts of that model it allows."""
