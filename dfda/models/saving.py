"""Save a fitted estimator as Zarr and JSON, and load it again."""

import json
import re
import zlib
from dataclasses import dataclass
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from dfda.engine import codec
from dfda.engine.blocks import Blocks
from dfda.engine.stores import open_published, publish
from dfda.records import Record

KIND, VERSION = "model", 1
EAGER_BYTES = 2**22  # larger training features and coefficients are read when they are used

# These may hold credentials, or name a machine that the model has left.
NOT_SAVED = ("checkpoint", "storage_options", "device")


@dataclass(frozen=True)
class Unsaved(Record):
    """Stands in for a parameter, such as a scikit-learn splitter, that only a refit needs and that cannot be saved."""

    description: str


class Saved(Record):
    """Gives a scikit-learn estimator `save`."""

    def save(self, path: Any, overwrite: bool = False, storage_options: dict[str, Any] | None = None) -> None:
        """Write the fitted model to a path, a URL or a Zarr store. An interrupted save changes nothing there."""
        check_is_fitted(self)
        with publish(path, KIND, VERSION, overwrite=overwrite, storage_options=storage_options) as (group, stored):
            tree = codec.write(self, group)
            stored.update(model=tree, crc32=_checksum(tree))
        if self._reads_a_store():  # it may have been this one, whose old arrays are now gone
            vars(self).update({name: getattr(load(path, storage_options), name) for name in self._fitted_names()})

    def saved_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The parameters and the fitted attributes."""
        self._require_blocks()
        return self._saved_parameters(), {name: getattr(self, name) for name in self._fitted_names()}

    @classmethod
    def from_saved_state(cls, parameters: dict[str, Any], fitted: dict[str, Any]) -> Self:
        model = cls(**parameters)
        vars(model).update({name: value for name, value in fitted.items() if _is_fitted_name(name)})
        return model

    def _fitted_names(self) -> list[str]:
        return list(filter(_is_fitted_name, vars(self)))

    def _saved_parameters(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False)  # type: ignore[attr-defined]
        return {name: _savable(value) for name, value in parameters.items() if name not in NOT_SAVED}

    def _held(self, kind: type) -> list[Any]:
        return [value for value in vars(self).values() if isinstance(value, kind)]

    def _reads_a_store(self) -> bool:
        lazy = any(blocks.lazy for blocks in self._held(Blocks))
        return lazy or any(model._reads_a_store() for model in self._held(Saved))

    def _require_blocks(self) -> None:
        if any(blocks.lost() for blocks in self._held(Blocks)):
            raise RuntimeError(
                "This model's blocks were lost with the cluster that it was fitted on. "
                "Fit it again, and save it before the cluster is closed or restarted."
            )


def load(path: Any, storage_options: dict[str, Any] | None = None) -> Any:
    """Open a model that `save` wrote. Large arrays stay in the store, and are read when they are used."""
    group, stored = open_published(path, KIND, VERSION, storage_options)
    try:
        if _checksum(stored["model"]) != stored["crc32"]:
            raise ValueError("its description is damaged")
        return codec.read(stored["model"], group, EAGER_BYTES)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise ValueError(f"The model at {path} cannot be loaded: {error}.") from error


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _savable(value: Any) -> Any:
    if isinstance(value, Saved):
        return value
    try:
        codec.write(value, None)
    except TypeError:
        return Unsaved(re.sub(" at 0x[0-9a-f]+", "", repr(value)))
    return value


def _checksum(tree: Any) -> int:
    return zlib.crc32(json.dumps(tree, sort_keys=True).encode())
