"""The "Next:" hints that commands print."""

import shlex


def parse_next_command(stderr):
    """Return the arguments of `swm` in the hint, split as a shell would, or None if there is no hint."""
    _, separator, command = stderr.partition("Next: ")
    if not separator:
        return None
    program, *arguments = shlex.split(command)
    assert program == "swm"
    return arguments
