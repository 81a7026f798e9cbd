"""The README and the manual, parsed."""

from markdown_it import MarkdownIt

from tests.packaging.checkout import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def code(page, language):
    return [block.content for block in blocks(page) if block.type == "fence" and block.info == language]
