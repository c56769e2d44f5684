"""The live `/dfda` page on Dask's dashboard. A fit on a cluster adds it by itself."""

import logging
from typing import Any

from dfda.dashboard.page import Page

__all__ = ["install", "link"]

logger = logging.getLogger(__name__)


def install(client: Any) -> bool:
    """Add the page to the scheduler of `client`, once, and say whether it is there. Never raises."""
    try:
        client.register_plugin(Page())
    except Exception:  # the page rests on Dask's internals, and no fit should depend on those
        logger.info("The /dfda page could not be added to the dashboard.", exc_info=True)
        return False
    return True


def link(client: Any) -> str:
    """Add the page, and return its address, which follows Dask's `distributed.dashboard.link` setting."""
    if not install(client):
        raise RuntimeError("The /dfda page could not be added. The dfda.dashboard logger gives the cause, at INFO.")
    return client.dashboard_link.removesuffix("/status").rstrip("/") + "/dfda"
