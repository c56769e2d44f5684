"""The register of classes that a saved model may name. Loading builds these and nothing else."""

from typing import Any, ClassVar


class Record:
    """Base of the dataclasses and estimators that can be saved. Their fields are part of the saved format."""

    registry: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        Record.registry[saved_name(cls)] = cls


def saved_name(cls: type) -> str:
    """A name that survives moving the class to another module."""
    return cls.__name__ if cls.__module__.startswith("dfda.") else f"user.{cls.__name__}"
