"""Sphinx's settings for the Python reference. test/tools/reference.sh runs Sphinx."""

import logging
import re
from typing import Any

project = "Yonder"
extensions = ["sphinx.ext.autodoc"]
default_role = "py:obj"
add_module_names = False
html_show_copyright = html_copy_source = False
html_static_path = ["custom.css"]
html_theme_options = {"page_width": "1200px", "sidebar_width": "300px"}

autodoc_mock_imports = ["numpy", "prometheus_client"]
autodoc_member_order = "groupwise"
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": "BaseException, OSError, int, Enum",
    "exclude-members": "get, items, keys, values",  # Regions has these from the standard Mapping.
}

# A signature that names one of Yonder's private types gives a warning.
nitpicky = True
nitpick_ignore_regex = [("py:obj", "(?s).*"), ("py:class", r"(?!yonder\.).*|.*\.Value")]

# Only Yonder creates these, so their constructors are not part of the interface.
RESULT_CLASSES = """
    Buffer Counters Descriptor Future Mapping Notification Opening Path Peer Region Regions
    Registration RemoteRegion RemoteSlice Snapshot Times Transfer
    nixl_prepped_dlist_handle nixl_xfer_handle nixlXferTelemetry
"""


def with_public_names(types: str | None) -> str:
    """Names each type by its package, not its private module. A "~" shows only the last part."""
    types = re.sub(r"~?\b(yonder|collections)\.", r"~\1.", types or "")
    types = re.sub(r"\._(?!core\.)\w+\.", ".", types)
    return types.replace("~yonder.RemoteArray", "~yonder.RemoteRegion | ~yonder.RemoteSlice")


def tidy_signature(
    _app: Any, what: str, name: str, _obj: Any, _options: Any, signature: str, result: str
) -> tuple[str, str]:
    is_enum = what == "class" and name.endswith("_t")
    if what == "exception" or is_enum or name.rpartition(".")[2] in RESULT_CLASSES.split():
        return "", ""
    return with_public_names(signature), with_public_names(result)


def require_docstring(
    _app: Any, what: str, name: str, _obj: Any, _options: Any, lines: list[str]
) -> None:
    if what != "attribute" and not any(lines):
        logging.getLogger("sphinx").warning("the %s %s has no docstring", what, name)


def setup(app: Any) -> None:
    app.connect("autodoc-process-signature", tidy_signature)
    app.connect("autodoc-process-docstring", require_docstring)
