"""Every link in the project's Markdown leads to a file, and to a heading if it names one."""

import functools
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
FOLDERS = "docs", "examples", "instrumentations", "collector-config"
PAGES = [*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md"))]


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


@functools.cache
def anchors(page):
    """As GitHub makes them."""
    found, seen = set(), Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(piece.content for piece in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return found


def broken_links(page):
    pieces = (piece for token in tokens(page) for piece in token.children or ())
    for link in filter(None, (piece.attrs.get("href") or piece.attrs.get("src") for piece in pieces)):
        if not (parts := urlsplit(link)).scheme:
            target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
            if not target.exists() or (parts.fragment and unquote(parts.fragment) not in anchors(target)):
                yield link


def test_links_and_anchors_resolve():
    assert [f"{page.relative_to(ROOT)}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    good = "[a](#mawl-run) [b](a.md#mawl-run-1) [c](https://example.com/#x) `[d](none.md)`"
    page = tmp_path / "a.md"
    page.write_text(f"# `mawl run`\n# mawl run\n{good} [e](b.md) ![f](f.png) [g](#run)\n```\n# run\n```")
    assert list(broken_links(page)) == ["b.md", "f.png", "#run"]
