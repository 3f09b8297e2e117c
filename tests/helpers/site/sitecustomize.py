"""Python imports this at start-up, in the subprocesses of tests that use the tiny backbone."""

from tests.helpers.tiny_backbone import install_tiny_backbone

install_tiny_backbone()
