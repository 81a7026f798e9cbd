"""Every link and image in the README and the manual leads somewhere."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, README, blocks
from tests.packaging.checkout import ROOT


def links(page):
    spans = (span for block in blocks(page) for span in block.children or ())
    return [span.attrs.get("href") or span.attrs["src"] for span in spans if span.type in ("link_open", "image")]


def anchors(page):
    """As GitHub makes them from the headings."""
    parsed = blocks(page)
    headings = (parsed[place + 1].content for place, block in enumerate(parsed) if block.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    parts = urlsplit(link)
    if parts.scheme:  # the tests reach no other host
        return parts.scheme in ("http", "https") and bool(parts.hostname)
    target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
    found = target.exists() and target.is_relative_to(ROOT)
    return found and (not parts.fragment or unquote(parts.fragment) in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_a_missing_file_or_heading_is_noticed():
    assert leads_somewhere(README, "docs/architecture.md#architecture")
    assert not leads_somewhere(README, "docs/architecture.md#no-such-heading")
    assert not leads_somewhere(README, "docs/no-such-page.md")


def test_the_manual_has_no_page_that_cannot_be_reached():
    reached = [README]
    for page in reached:
        targets = {(page.parent / urlsplit(link).path).resolve() for link in links(page)}
        reached += [target for target in targets if target in PAGES and target not in reached]
    assert set(reached) == set(PAGES)
