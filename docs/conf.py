"""The documentation site: the Markdown pages, and a reference made from the docstrings."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.ext.autodoc._dynamic._mock import _MockObject
from sphinx.util.inspect import signature, stringify_signature

sys.path.insert(0, str(Path(__file__).parent.parent))
import_module("rbm")  # SciPy cannot be imported once torch is mocked, and Sphinx's order is random

project = html_title = "cardinf"
release = import_module("cardinf").__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
source_suffix = {".md": "markdown", ".myst": "markdown", ".rst": "restructuredtext"}
default_role = "py:obj"
smartquotes = False  # "auto" is a value to type
myst_heading_anchors = 3

add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_default_options = {
    "members": True,
    # scikit-learn generates long entries for its metadata routing.
    "exclude-members": "get_metadata_routing, set_fit_request, set_inverse_transform_request, "
    "set_score_request",
}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types, with their shapes
# The site builds without torch.
autodoc_mock_imports = ["torch"]
_MockObject.__or__ = lambda self, _: self  # for annotations such as `Tensor | None`
numpydoc_show_class_members = False

html_theme = "furo"
html_copy_source = html_show_copyright = False


def _as_plain_text(_app: Sphinx, _env: Any, link: nodes.Element, text: nodes.Node) -> Any:
    """Inherited docstrings point into scikit-learn's own site, which is out of reach offline."""
    if "sklearn" not in (link.source or "") or link["refdomain"] != "std":
        return None
    is_label = link["reftype"] == "ref" and not link["refexplicit"]
    return nodes.Text("scikit-learn's site") if is_label else text


def _from_init(_app: Sphinx, kind: str, name: str, value: Any, *_: Any) -> tuple[str, str] | None:
    """A mocked base class would show its own signature, (*args, **kwargs)."""
    if kind != "class" or not name.startswith("cardinf.torch."):
        return None
    own = signature(value.__init__, bound_method=True)
    return stringify_signature(own, show_annotation=False), ""


def setup(app: Sphinx) -> None:
    """Called by Sphinx."""
    app.connect("missing-reference", _as_plain_text)
    app.connect("autodoc-process-signature", _from_init)
