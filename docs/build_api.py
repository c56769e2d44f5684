"""Write api.md from the signatures and docstrings of dfda's public names."""

import dataclasses
import inspect
import re
from pathlib import Path

import dfda
from dfda.models.base import Report
from dfda.models.plans import Plan

MODULES = (dfda.kernels, dfda.bases, dfda.metrics, dfda.plot, dfda.datasets, dfda.dashboard)
METHODS = ("plan", "fit", "calibrate", "predict", "predict_proba", "predict_interval", "transform", "inverse_transform")
METHODS += ("score", "save", "evaluate")


def signature(item) -> str:
    parameters = inspect.signature(item).parameters.values()
    bare = [own.replace(annotation=own.empty) for own in parameters if own.name != "self"]
    return str(inspect.Signature(bare))


def description(item) -> str:
    """The docstring, with its NumPy-style sections as lists."""
    text = inspect.getdoc(item) or ""
    if dataclasses.is_dataclass(item) and text.startswith(f"{item.__name__}("):
        return ""
    text = re.sub(r"^(\S.*)\n((?: {4}.*\n?)+)", lambda m: f"- `{m[1]}`: {' '.join(m[2].split())}\n", text, flags=re.M)
    return re.sub(r"^(\w+)\n-{3,}$", r"**\1**\n", text, flags=re.M).strip()


def entry(name: str, item) -> list[str]:
    if inspect.isclass(item) and issubclass(item, Exception):
        return [f"### {name}", description(item)]
    methods = (getattr(item, own) for own in METHODS if inspect.isclass(item) and hasattr(item, own))
    lines = [f"- `{own.__name__}{signature(own)}`: {description(own).splitlines()[0]}" for own in methods]
    heading = [f"### {name}", f"`{name}{signature(item)}`", description(item)]
    return [*heading, "**Methods**", "\n".join(lines)] if lines else heading


def page() -> str:
    parts = ["# API reference", "`make api` builds this page from the docstrings."]
    for module in (dfda, *MODULES):
        parts.append(f"## {module.__name__}")
        for name in module.__all__:
            if not inspect.ismodule(item := getattr(module, name)):
                parts += entry(name, item)
    parts += ["## Results", *entry("Plan", Plan), *entry("Report", Report)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
