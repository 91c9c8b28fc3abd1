"""The part of torch that scripts/run_da3.py uses."""

from types import SimpleNamespace

cuda = SimpleNamespace(is_available=lambda: False)
