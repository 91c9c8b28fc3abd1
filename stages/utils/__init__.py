"""Generic helpers for files, hashing, settings, threads and JIT compilation. They import no other package."""
