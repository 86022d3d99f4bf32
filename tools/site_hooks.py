"""MkDocs hooks that build the site from Markdown written for a git host.

Pages link to any file of the repository by its relative path. Here those files join the site, so
that MkDocs checks their links and anchors too.
"""

import json
import logging
import posixpath
import re
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

log = logging.getLogger("mkdocs.hooks")

OUTSIDE = "repository"  # The site's folder for files from outside the docs.
SHOWN = ("", ".cff", ".py", ".sh", ".toml", ".yaml", ".yml")  # Browsers would download these.
# Code is matched first, so that what looks like a link in it stays as it is.
LINK = re.compile(
    r"""(?P<ticks>`+)[\s\S]*?(?P=ticks)
    | (?P<start>\]\(|^\[[^]^]+\]:[ ]+|\b(?:src|href)=")
      (?!\w+:|/)(?P<path>[^\s)"\#?]+)""",
    re.MULTILINE | re.VERBOSE,
)
API_PAGE = "api.md"
# - [`cervai.Run`](../cervai/commands/results.py): `metrics`, `model`
API_ENTRY = re.compile(
    r"^- \[`(?P<name>[\w.]+)`\]\(\.\./(?P<module>[\w/]+)\.py\)(?P<members>.*)$", re.MULTILINE
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    site = Site(files, config)
    for page in list(files.documentation_pages()):
        text = page.content_string
        if page.src_uri == API_PAGE:
            text = API_ENTRY.sub(api_directive, text)
        page.content_string = site.relinked(text, site.docs / page.src_uri)
    return files


def on_page_content(html: str, page: Page, **_: object) -> None:
    """mkdocstrings passes over a member that is gone or has no docstring."""
    if page.file.src_uri == API_PAGE:
        source = Path(page.file.src_dir or "", API_PAGE).read_text(encoding="utf-8")
        for entry in API_ENTRY.finditer(source):
            for member in members(entry):
                if f'id="{identifier(entry)}.{member}"' not in html:
                    log.warning("%s has no documented member %s.", entry["name"], member)


def identifier(entry: re.Match[str]) -> str:
    module = entry["module"].removesuffix("/__init__").replace("/", ".")
    return f"{module}.{entry['name'].rpartition('.')[2]}"


def members(entry: re.Match[str]) -> list[str]:
    return re.findall(r"`(\w+)`", entry["members"])


def api_directive(entry: re.Match[str]) -> str:
    """On a git host an entry links to the source. On the site it shows the docstrings."""
    name = entry["name"]
    options = {
        "heading": name,
        "toc_label": name.rpartition(".")[2],
        "members": members(entry),
        "inherited_members": members(entry),
        "merge_init_into_class": "." in name,  # A bare name is a class that users never call.
    }
    return f"\n::: {identifier(entry)}\n    options: {json.dumps(options)}\n"


class Site:
    def __init__(self, files: Files, config: MkDocsConfig) -> None:
        self.files, self.config = files, config
        self.root = Path(config.config_file_path).resolve().parent
        self.docs = Path(config.docs_dir).resolve()
        self.added: set[Path] = set()

    def place(self, path: Path) -> PurePosixPath:
        """Where a file or folder of the repository lies in the site."""
        if path == self.docs:
            return PurePosixPath("index.md")
        if path.is_relative_to(self.docs):
            return PurePosixPath(path.relative_to(self.docs).as_posix())
        # MkDocs passes over hidden files, and web servers often do.
        parts = (re.sub(r"^\.", "_", part) for part in path.relative_to(self.root).parts)
        place = "/".join([OUTSIDE, *parts])
        return PurePosixPath(f"{place}.md" if path.is_dir() or path.suffix in SHOWN else place)

    def relinked(self, text: str, source: Path) -> str:
        """The Markdown of `source`, with its links pointing into the site."""

        def relink(link: re.Match[str]) -> str:
            if not link["path"]:
                return link[0]
            target = (source.parent / unquote(link["path"])).resolve()
            if not (target.exists() and target.is_relative_to(self.root)):
                page = source.relative_to(self.root)
                log.warning("%s links to %s, which is not in the repository.", page, link["path"])
                return link[0]
            return link["start"] + self.link(target, source)

        return LINK.sub(relink, text)

    def link(self, target: Path, source: Path) -> str:
        if not (target.is_relative_to(self.docs) or target in self.added):
            self.add(target)
        return quote(posixpath.relpath(self.place(target), self.place(source).parent))

    def add(self, path: Path) -> None:
        self.added.add(path)
        place = self.place(path)
        content = self.page(path) if place.suffix == ".md" else path.read_bytes()
        inclusion = InclusionLevel.NOT_IN_NAV
        self.files.append(
            File.generated(self.config, str(place), content=content, inclusion=inclusion)
        )

    def page(self, path: Path) -> str:
        title = f"# `{path.relative_to(self.root).as_posix()}`\n\n"
        if path.is_dir():
            names = sorted(each.name for each in path.iterdir() if each.name[0] not in "._")
            return title + "".join(f"- [`{n}`]({self.link(path / n, path)})\n" for n in names)
        text = path.read_text(encoding="utf-8")
        if path.suffix == ".md":
            return self.relinked(text, path)
        fence = "`" * 8  # Longer than any in the file.
        return f"{title}{fence}{path.suffix[1:]}\n{text}\n{fence}\n"
