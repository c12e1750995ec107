"""The API reference lists every public name, and its docstrings agree with the signatures."""

import inspect
import re
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

DOCS = Path(__file__).parent.parent / "docs"
MODULES = [
    *("cardinf", "cardinf.graph", "cardinf.stats", "cardinf.jit", "cardinf.jax", "cardinf.dask"),
    *(["cardinf.torch"] if find_spec("torch") else []),
    *("rbm", "rbm.datasets", "rbm.inspection", "rbm.plots"),
]
PROPERTIES = property, cached_property
HOOKS = "tree_flatten", "tree_unflatten", "extra_repr"  # which only JAX and torch call


def public_names(module_name):
    module = import_module(module_name)
    return {name for name in module.__all__ if f"{module_name}.{name}" not in MODULES}


def is_ours(member):
    function = member.fget if isinstance(member, property) else member
    return getattr(function, "__module__", "").startswith(("cardinf", "rbm"))


def public_objects(module_name):
    """Functions and classes, and the methods and properties that the classes got from us."""
    for name in public_names(module_name):
        yield name, (value := getattr(import_module(module_name), name))
        for attribute, member in inspect.getmembers(value) if inspect.isclass(value) else []:
            if not attribute.startswith("_") and is_ours(member):
                yield f"{name}.{attribute}", member


def documented_parameters(value):
    """The type that the docstring gives each parameter, by name."""
    entries = NumpyDocString(inspect.getdoc(value))["Parameters"]
    return {name.strip("* "): entry.type for entry in entries for name in entry.name.split(",")}


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_lists_every_public_name(module):
    page = f"api/{module.rpartition('.')[2]}.rst"
    entries = r"^\.\. auto(?:class|exception|function):: (\w+)(?:\(\))?$"
    listed = re.findall(entries, (DOCS / page).read_text("utf-8"), re.MULTILINE)
    assert set(listed) == public_names(module)

    [row] = re.findall(rf"\({page}\) \|(.*?)\|", (DOCS / "api.md").read_text("utf-8"))
    assert set(re.findall(r"`(\w+)`", row)) == public_names(module)


@pytest.mark.parametrize("module", MODULES)
def test_docstrings_agree_with_signatures(module):
    for name, value in public_objects(module):
        assert value.__doc__, f"{name} has no docstring"
        if isinstance(value, PROPERTIES) or not (types := documented_parameters(value)):
            continue
        parameters = inspect.signature(value).parameters
        base = value.__base__ if inspect.isclass(value) else None
        inherited = documented_parameters(base) if is_ours(base) else {}
        assert list(types) == [p for p in parameters if p not in {"self", *inherited}], name
        for parameter, text in types.items():
            if default := re.search(r"default=(.+)", text):
                assert eval(default[1]) == parameters[parameter].default, (name, parameter)


@pytest.mark.parametrize("module", MODULES)
def test_functions_document_their_parameters_and_results(module):
    for name, value in public_objects(module):
        if isinstance(value, PROPERTIES) or inspect.isclass(value) or name.endswith(HOOKS):
            continue
        sections, signature = NumpyDocString(inspect.getdoc(value)), inspect.signature(value)
        assert sections["Parameters"] or set(signature.parameters) <= {"self"}, name
        assert sections["Returns"] or signature.return_annotation is None, name
