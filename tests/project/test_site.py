"""The site's configuration and hooks, on a small manual. `make docs` builds the real one."""

import ast
import logging
import re
from pathlib import Path

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config

import cervai
from tools.site_hooks import API_ENTRY

ROOT = Path(__file__).parents[2]
MANUAL = {
    "README.md": "# Tool\n\n[Usage](docs/index.md#weights--biases), [recipes](recipes)\n",
    "docs/index.md": (
        "# Manual\n\n## Weights & Biases\n\n[Read me](../README.md#tool), [api](api.md), "
        "[a recipe](../recipes/my%20best.yaml), `table[0](x)`\n\n```\n[no link](absent.md)\n```\n"
    ),
    "docs/api.md": "# API\n\n- [`cervai.Net`](../cervai/nets.py): `shown`\n"
    "- [`cervai.Child`](../cervai/nets.py)\n",
    "recipes/my best.yaml": "epochs: <3>\n",
    "cervai/__init__.py": "raise SystemExit('The source must not be imported.')\n",
    "cervai/nets.py": (
        "class Net:\n"
        "    def shown(self):\n        'For users.'\n"
        "    def helper(self):\n        'For ourselves.'\n"
        "class Child(Net):\n    'It inherits both.'\n"
    ),
}


@pytest.fixture
def built(tmp_path, caplog, monkeypatch):
    """Builds the manual with some text added, and gives the warnings."""
    monkeypatch.setenv("NO_MKDOCS_2_WARNING", "1")

    def build_with(additions):
        for name in MANUAL.keys() | additions.keys():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(f"{MANUAL.get(name, '')}\n{additions.get(name, '')}\n")
        (tmp_path / "mkdocs.yml").write_text(
            f"INHERIT: {ROOT / 'mkdocs.yml'}\nhooks: [{ROOT / 'tools/site_hooks.py'}]\n"
            "nav: [index.md, api.md, repository/README.md]\nwatch: []\n"
        )
        with caplog.at_level(logging.WARNING, "mkdocs"):
            build(load_config(str(tmp_path / "mkdocs.yml")))
        return caplog.text

    return build_with


def test_a_sound_manual_builds_into_a_site_that_stands_alone(built, tmp_path):
    assert built({}) == ""
    pages = {path.name: path.read_text() for path in (tmp_path / "site").rglob("*.html")}
    index = (tmp_path / "site/index.html").read_text()
    assert 'href="repository/recipes/my%20best.yaml.html"' in index
    assert "[no link](absent.md)" in index
    assert "&lt;3&gt;" in pages["my best.yaml.html"]
    assert "For users." in pages["api.html"]
    assert "For ourselves." not in pages["api.html"]
    assert not re.search(r'<(script|link|img)[^>]*="(https?:)?//', "".join(pages.values()))


def test_each_broken_link_and_unlisted_page_is_a_warning(built):
    warnings = built(
        {
            "README.md": '[a](docs/index.md#lost-1) [b](lost-2.md) <img src="lost-3.png">',
            "docs/index.md": "[c](../README.md#lost-4) [d](../recipes/lost-5.yaml) [e](#lost-6) "
            "[f](/lost-7.md) [g][g]\n\n[g]: ../lost-8",
            "docs/lost-9.md": "# Unlisted",
            "docs/api.md": "- [`cervai.Child`](../cervai/nets.py): `lost_0`",
        }
    )
    assert set(re.findall(r"lost.(\d)", warnings)) == set("0123456789")


def exported(package):
    """Without importing it, which would take torch."""
    source = (ROOT / package.replace(".", "/") / "__init__.py").read_text(encoding="utf-8")
    names = ast.literal_eval(re.search(r"__all__ = (\[.*?\])", source, re.DOTALL)[1])
    return {f"{package}.{name}" for name in names}


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    listed = {entry["name"] for entry in API_ENTRY.finditer(page) if "." in entry["name"]}
    assert listed == exported("cervai") | exported("cervai.tasks") | exported("cervai.data")


def test_the_citation_names_this_version():
    assert f"\nversion: {cervai.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
