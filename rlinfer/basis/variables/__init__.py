"""One variable at a time: what a sample shows of it, its scale, and the functions made of it."""
