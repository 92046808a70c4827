"""Action sets from a logged table, with an interval for what keeping to them costs."""
