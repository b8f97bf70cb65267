"""Every link, anchor and source path in the Markdown files leads somewhere."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pytest
from wallet._build.firmware import CHECKOUT

# What a build makes at the top of a checkout. The docs name some of it, but it need not be there.
BUILT = ("build", "dist", "target")
SOURCE = r"\.(?:c|h|js|ld|md|py|rs|s|sh|spthy|toml)"
# The docs have the reader make the first two, and the last is Linux's.
NOT_OURS = ("demo/main.py", "essay/wallet.app", "arch/x86/kvm/svm/sev.c")
# The protocol's labels, such as `wallet/storage/1`, only look like paths.
LABEL = r"wallet/\w+/(\d+|VERSION)"


def sources() -> Iterator[str]:
    """The path of each file and folder in the checkout, with a slash in front."""
    for folder, folders, files in os.walk(CHECKOUT):
        made = (*BUILT, ".git", ".venv") if Path(folder) == CHECKOUT else ("target", "node_modules")
        folders[:] = [name for name in folders if name not in made and "cache" not in name]
        for name in folders + files:
            yield f"/{Path(folder, name).relative_to(CHECKOUT).as_posix()}"


PATHS = frozenset(sources())
PAGES = sorted(path[1:] for path in PATHS if path.endswith(".md"))
FOLDERS = {part for path in PATHS for part in path.split("/")[1:-1]}


def prose(text: str) -> str:
    return re.sub(r"^ *```.*?^ *```", "", text, flags=re.M | re.S)


@cache
def anchors(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page.read_text()), re.M)
    slugs = Counter(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def broken_links(page: Path) -> list[str]:
    def resolves(link: str) -> bool:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\(<?([^)>]+)>?\)", re.sub(r"`[^`]*`", "", prose(page.read_text())))
    return [link for link in links if not re.match(r"[a-z]+:", link) and not resolves(link)]


def is_source_path(word: str) -> bool:
    first, slash, _ = word.partition("/")
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*/?", word) or first in BUILT or word in NOT_OURS:
        return False
    if re.fullmatch(LABEL, word):
        return False
    if slash:
        return first in FOLDERS or first.startswith("_") or bool(re.search(f"{SOURCE}$", word))
    # A lone Python or JavaScript file is mostly the reader's own, unless it is a test.
    return bool(re.fullmatch(r"test_\w+\.py|[\w-]+\.(c|h|rs|s|spthy)", word))


def missing_paths(page: Path) -> list[str]:
    """A path may leave out its first folders, and may end in `:name`."""
    spans = re.findall(r"`([^`]+)`", prose(page.read_text()))
    words = (word.partition(":")[0] for span in spans for word in span.split())
    return [
        word
        for word in filter(is_source_path, words)
        if not any(path.endswith(f"/{word.rstrip('/')}") for path in PATHS)
    ]


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    assert broken_links(CHECKOUT / page) == []


@pytest.mark.parametrize("page", PAGES)
def test_source_paths_exist(page):
    assert missing_paths(CHECKOUT / page) == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(([\w/-]+\.md)", (CHECKOUT / "README.md").read_text()))
    assert {page for page in PAGES if page.startswith("docs/")} - listed == set()


def test_the_checks_find_what_is_wrong(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b.x`, d\n[1](#a-bx-d) [2](page.md#a-bx-d) [3](#gone) [4](gone.md) [5](#comment)\n"
        "```sh\n# comment\n```\n"
        "`abi/src/call.rs` `core/src/` `pytest tests/gone.py` `gone.rs:f` `pylib/wallet/_gone`\n"
    )
    assert broken_links(page) == ["#gone", "gone.md", "#comment"]
    assert missing_paths(page) == ["tests/gone.py", "gone.rs", "pylib/wallet/_gone"]
