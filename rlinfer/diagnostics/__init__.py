"""The checks that tell when an interval should not be believed."""
