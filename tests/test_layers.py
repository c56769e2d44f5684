import ast
import subprocess
import sys
from pathlib import Path

import pytest

import dfda

ROOT = Path(dfda.__file__).parent
LAYERS = ["records errors", "numerics", "kernels bases", "engine", "curves", "calculus metrics", "dashboard", "models"]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
GRAPHS_AND_LABELS = {"dask", "distributed", "xarray", "zarr", "pandas"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", RANKS)
def test_imports_point_one_way(layer):
    paths = [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/**/*.py")]
    assert paths
    for path in paths:
        for package, *inner in imports(path):
            if package == "dfda":
                assert RANKS.get(next(iter(inner), None), len(LAYERS)) <= RANKS[layer], f"{path} imports {inner}"
            assert RANKS[layer] >= RANKS["engine"] or package not in GRAPHS_AND_LABELS, f"{path} imports {package}"


def test_importing_touches_no_gpu_and_no_display():
    script = "import cupy, sys; cupy.cuda = cupy.asarray = None; import dfda; print('matplotlib.pyplot' in sys.modules)"
    folder = Path(__file__).parent / "standin"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True).strip() == "False"
