"""Looking up layers, fillers, solvers and commands by name."""

import pytest

from mpicaffe.core.registry import Registry
from mpicaffe.errors import UserError

pytestmark = pytest.mark.usefixtures("folder")


def test_registry():
    registry = Registry("fruit")
    registry.register("apple")(1)
    assert registry["apple"] == 1
    with pytest.raises(UserError, match="already registered"):
        registry.register("apple")(2)
    with pytest.raises(UserError, match=r'unknown fruit "plum"; known: apple'):
        registry["plum"]
