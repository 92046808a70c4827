"""Each rule that changes a number because of the data, switched off in turn."""
