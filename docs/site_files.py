"""A hook for MkDocs that lays the site out like the repository, so that every link works in both."""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    """The theme's files, the pages, and whatever else in the repository a page links to."""
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]
    linked = {
        Path(os.path.normpath(page.parent / target))
        for page in pages
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8"))
    }
    ours = [
        path.relative_to(ROOT).as_posix()
        for path in sorted({*pages, *linked, ROOT / "docs/site.css"})
        if path.is_file()
    ]
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    return Files([*of_theme, *(File(name, str(ROOT), config.site_dir, config.use_directory_urls) for name in ours)])
