"""Estimates of value, each with its influence."""
