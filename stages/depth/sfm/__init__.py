"""Global structure from motion with GPS priors, solved in overlapping windows of photos."""
