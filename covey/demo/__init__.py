"""Every stage in one call, on text that is already installed."""
