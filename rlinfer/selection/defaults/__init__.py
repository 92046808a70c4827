"""The policies that are estimated if a call names none, and the shifts that the data support."""
