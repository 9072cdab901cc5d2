import psutil
import pytest


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    if {name for name, status in psutil.net_if_stats().items() if status.isup} != {"lo"}:
        pytest.exit("These checks need a network namespace; run tests/cluster/test_routers.py.")
