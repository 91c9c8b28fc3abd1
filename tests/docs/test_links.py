"""The links, anchors, source paths and command options that the manual names exist."""

import re

import pytest
from typer.main import get_command

from swm_cli.app import app
from tests.support.manual import CODE_BLOCK_PATTERN, MANUAL_PAGES, PROJECT_ROOT

SOURCE_DIRECTORIES = "stages", "swm_cli", "tests", "benchmarks", "examples", "tools"
SOURCE_PATH_PATTERN = re.compile(rf"(?<![\w/.-])(?:docs|{'|'.join(SOURCE_DIRECTORIES)})/[\w/.-]*[\w/]")
MODULE_PATTERN = re.compile(r"python -m ((?:benchmarks|tools)\.\w+)")
COMMAND_PATTERN = re.compile(r"(?:^|`|&& )swm ([a-z]+)([^`#&\n]*)", re.MULTILINE)


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    """Return the anchors that GitHub gives the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_relative_links(page):
    return re.findall(r"\]\((?!https?://)([^)]+)\)", read_prose(page))


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", [*MANUAL_PAGES, PROJECT_ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_relative_links_and_anchors_exist(page):
    assert [link for link in list_relative_links(page) if not is_valid_link(page, link)] == []


@pytest.mark.parametrize("link", ["docs/missing.md", "docs/tutorial.md#missing", "#missing"])
def test_broken_link_is_detected(link):
    assert not is_valid_link(PROJECT_ROOT / "README.md", link)


def test_readme_links_to_every_page():
    readme, *pages = MANUAL_PAGES
    assert {f"docs/{page.name}" for page in pages} <= set(list_relative_links(readme))


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=lambda page: page.name)
def test_source_paths_exist(page):
    text = page.read_text(encoding="utf-8")
    paths = SOURCE_PATH_PATTERN.findall(text)
    paths += [f"{module.replace('.', '/')}.py" for module in MODULE_PATTERN.findall(text)]
    assert [path for path in paths if not (PROJECT_ROOT / path).exists()] == []


def test_commands_in_manual_use_existing_options():
    commands = get_command(app).commands
    unknown_options = []
    for page in MANUAL_PAGES:
        for name, arguments in COMMAND_PATTERN.findall(page.read_text(encoding="utf-8")):
            if name not in commands:  # A sentence can also start with the name of the project.
                continue
            options = {option for parameter in commands[name].params for option in parameter.opts}
            used_options = set(re.findall(r"--[\w-]+", arguments))
            unknown_options += [(page.name, name, option) for option in used_options - options]
    assert unknown_options == []


def test_source_files_refer_to_existing_pages():
    missing_pages = [
        (str(path.relative_to(PROJECT_ROOT)), page)
        for directory in SOURCE_DIRECTORIES
        for path in (PROJECT_ROOT / directory).rglob("*")
        if path.suffix in {".py", ".sh", ".toml"} and path.parent.name != "docs"
        for page in re.findall(r"docs/[\w-]+\.md", path.read_text(encoding="utf-8"))
        if not (PROJECT_ROOT / page).exists()
    ]
    assert missing_pages == []
