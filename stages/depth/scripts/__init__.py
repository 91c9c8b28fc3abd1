"""Scripts that run in their own interpreter. They import nothing from `stages`."""
