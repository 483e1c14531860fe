"""Makes the links that leave docs/ work in the built manual, as they do on a code host.

Each file that such a link names is copied into the site under repository/. Markdown becomes a page,
and anything else plain text. MkDocs reports a link to a missing file as it does any broken link.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_DOCS = Path(__file__).resolve().parents[1]
_ROOT = _DOCS.parent
_COPIES = "repository/"
_LINK_TARGET = re.compile(r"(?<=\]\()[\w./-]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = [_source_of(file) for file in files.documentation_pages()]
    while pages:
        page = pages.pop()
        for link in _LINK_TARGET.findall(page.read_text()):
            target = (page.parent / link).resolve()
            if target.is_file() and (uri := _uri_of(target)) not in files.src_uris:
                files.append(File.generated(config, uri, abs_src_path=str(target)))
                if target.suffix == ".md":
                    pages.append(target)
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    def relink(link: re.Match[str]) -> str:
        target = (_source_of(page.file).parent / link[0]).resolve()
        if not target.is_file():
            return link[0]
        return os.path.relpath(_uri_of(target), Path(page.file.src_uri).parent)

    return _LINK_TARGET.sub(relink, markdown)


def _source_of(file: File) -> Path:
    assert file.abs_src_path is not None
    return Path(file.abs_src_path)


def _uri_of(path: Path) -> str:
    if path.is_relative_to(_DOCS):
        return str(path.relative_to(_DOCS))
    # A browser shows a .txt file, whereas it would download a .py or a .proto.
    return f"{_COPIES}{path.relative_to(_ROOT)}{'' if path.suffix == '.md' else '.txt'}"
