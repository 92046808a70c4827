"""Boosted trees, cross-fitted, whose predictions become further terms of the sieve."""
