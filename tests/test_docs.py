import ast
import re
from pathlib import Path

import pytest

from knapper.core.translation import CHINESE
from scripts import options_page

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README*.md"), *sorted((ROOT / "docs").rglob("*.md"))]
TRANSLATIONS = sorted((ROOT / "docs").rglob("*.zh-CN.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {"", *(re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings)}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        yield (page.parent / (file or page.name)).resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [each for each in links(page) if not each[0].exists()] == []
    assert [(file, name) for file, name in links(page) if name and name not in anchors(file)] == []


def test_the_readme_lists_every_page():
    for page in (ROOT / "docs").rglob("*.md"):
        readme = ROOT / ("README.zh-CN.md" if page in TRANSLATIONS else "README.md")
        assert page in {file for file, _ in links(readme)}


@pytest.mark.parametrize("page", TRANSLATIONS, ids=lambda page: page.name)
def test_a_translation_has_the_commands_code_and_links_of_its_original(page):
    def code(page):
        body = page.read_text("utf-8").split("\n\n", 2)[2]  # after the title and the note
        return re.findall(r"```.*?```|`[^`]*`|\]\([^)]*\)", body, re.S)

    assert code(page) == code(page.with_name(page.name.replace(".zh-CN", "")))


def sources():
    patterns = ("src/**/*.py", "native/**/*.h", "native/**/*.cpp")
    return [file for pattern in patterns for file in ROOT.glob(pattern)]


def test_the_code_names_only_pages_that_exist():
    text = "".join(file.read_text("utf-8") for file in sources())
    assert [
        name for name in re.findall(r"docs/[\w/-]+\.md", text) if not (ROOT / name).exists()
    ] == []


def test_troubleshooting_quotes_real_messages():
    def strings(file):
        text = file.read_text("utf-8")
        if file.suffix != ".py":
            return text
        nodes = ast.walk(ast.parse(text))
        return "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))

    messages = "\n".join(map(strings, sources()))
    quoted = re.findall(r'"([^"]+)"', prose(ROOT / "docs/start/troubleshooting.md"))
    assert len(quoted) > 20
    assert [each for each in quoted if each not in messages] == []


def test_the_chinese_troubleshooting_quotes_real_translations():
    catalogue = CHINESE.read_text("utf-8")
    quoted = re.findall("“(.*?)”", prose(ROOT / "docs/start/troubleshooting.zh-CN.md"))
    assert len(quoted) > 20
    assert [each for each in quoted if each not in catalogue] == []


def test_the_options_page_is_current():
    assert (ROOT / "docs/reference/options.md").read_text("utf-8") == options_page.page() + "\n"
