import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from dfda.records import Record

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}


def text(path):
    return path.read_text(encoding="utf-8")


def code(path):
    return "\n".join(re.findall(r"^```python\n(.*?)^```$", text(path), re.M | re.S))


@pytest.mark.parametrize("name", sorted(name for name, path in PAGES.items() if code(path)))
def test_the_code_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Record, "registry", dict(Record.registry))  # a page may define a kernel
    Path("page.py").write_text(code(PAGES[name]), encoding="utf-8")
    assert "dfda" in runpy.run_path("page.py", run_name="__main__")
    plt.close("all")


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links_lead_somewhere(name):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(PAGES[name])):
        target = PAGES[name].parent / (file or name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_api_reference_is_current():
    assert runpy.run_path(str(ROOT / "docs/build_api.py"))["page"]() == text(PAGES["api.md"]), "Run `make api`."
