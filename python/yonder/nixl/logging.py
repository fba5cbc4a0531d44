"""NIXL's way to get a logger."""

import logging

from yonder.nixl._listening import logger, set_up_log


def get_logger(name: str) -> logging.Logger:
    """Returns the child of the logger "yonder.nixl" that has this name."""
    set_up_log()
    return logger.getChild(name)
