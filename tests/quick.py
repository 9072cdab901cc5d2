"""The quick tier, `pytest --quick`: every test that asks the hub for nothing and is not marked `full`.

The hub's cache is hidden, so the tier is the same on every machine. Random checkpoints get a stand-in tokenizer.
"""

import os
import tempfile
from pathlib import Path

import huggingface_hub.constants
import pytest

from tests import stand_in_tokenizer

tokenizer_folder = None  # the stand-in's, in the quick tier


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the tests that are short and need no download")


def pytest_configure(config):
    global tokenizer_folder
    if not config.getoption("--quick"):
        return
    scratch = tempfile.TemporaryDirectory(prefix="ferrule-quick-")
    config.add_cleanup(scratch.cleanup)
    tokenizer_folder = Path(scratch.name)
    stand_in_tokenizer.save(tokenizer_folder)
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tokenizer_folder / "empty")}
    # It may have read those variables already.
    huggingface_hub.constants.HF_HUB_OFFLINE, huggingface_hub.constants.HF_HUB_CACHE = True, os.environ["HF_HUB_CACHE"]
    huggingface_hub.snapshot_download = huggingface_hub.hf_hub_download = _skip_download


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def skip_if_asked_for(models, arguments):
    """For another process, whose downloads cannot be seen from here."""
    if tokenizer_folder and set(models) & set(map(str, arguments)):
        _skip_download()


def _skip_download(*_, **__):
    pytest.skip("needs a download")
