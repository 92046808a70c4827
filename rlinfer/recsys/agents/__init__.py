"""The neural recommenders. Their modules import PyTorch, so they are loaded only when run."""
