"""The lazy public names of `mqcli`, and the modules that must not import torch."""

import subprocess
import sys

import pytest

import mqcli

IMPORT_UTILS_SCRIPT = """
import importlib, pkgutil, sys
import mqcli.utils
for module in pkgutil.iter_modules(mqcli.utils.__path__, "mqcli.utils."):
    importlib.import_module(module.name)
mqcli.utils.allocator.configure_allocator()
assert "torch" not in sys.modules
"""


@pytest.mark.parametrize("name", mqcli.__all__)
def test_public_name_resolves(name):
    assert getattr(mqcli, name).__name__ == name


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="'mqcli' has no attribute 'Absent'"):
        _ = mqcli.Absent


def test_utils_do_not_import_torch():
    subprocess.run([sys.executable, "-c", IMPORT_UTILS_SCRIPT], check=True)
