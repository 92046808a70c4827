"""From a table and a formula to checked transitions and a basis for their states."""
