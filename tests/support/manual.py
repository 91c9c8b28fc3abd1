"""The Markdown pages of the manual, and their code blocks."""

import re
from pathlib import Path
from typing import NamedTuple

PROJECT_ROOT = Path(__file__).parents[2]
MANUAL_PAGES = [PROJECT_ROOT / "README.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^```(?P<language>\w*)\n(?P<code>.*?)^```$", re.MULTILINE | re.DOTALL)


class CodeBlock(NamedTuple):
    page: Path
    line_offset: int  # The number of lines in the page before the code.
    code: str

    def __str__(self):
        return f"{self.page.name}:{self.line_offset + 1}"


def list_code_blocks(language):
    """Return the fenced code blocks of the manual that are marked with `language`."""
    blocks = []
    for page in MANUAL_PAGES:
        text = page.read_text(encoding="utf-8")
        for match in CODE_BLOCK_PATTERN.finditer(text):
            if match["language"] == language:
                blocks.append(CodeBlock(page, text.count("\n", 0, match.start("code")), match["code"]))
    return blocks
