"""The `swm` command."""
