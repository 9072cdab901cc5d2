import psutil
import pytest


def pytest_collection_modifyitems(items):
    is_isolated = {name for name, status in psutil.net_if_stats().items() if status.isup} == {"lo"}
    if not is_isolated and any(item.path.name.startswith("check_") for item in items):
        pytest.exit("These checks need a network namespace; run test_in_a_namespace.py.")
