"""Single-pass (leader) clustering."""
