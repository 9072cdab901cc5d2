"""A fitted extractor on Ray Data, whose processes listen on every interface."""

import os
import runpy
import signal
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray

from ferrule import Extractor
from ferrule.core.settings import ENGLISH_ENCODER
from tests.bookings import SCHEMA, bookings
from tests.support import SMALL

TABLE = pa.table({"id": range(600), "text": [row["text"] for row in bookings(600, seed=1)]})


@pytest.fixture(scope="module", autouse=True)
def cluster():
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=200 << 20)
    yield
    ray.shutdown()


@pytest.fixture(scope="module")
def extractor():
    with Extractor(SCHEMA, model=SMALL, encoder=ENGLISH_ENCODER, max_model_len=512) as fitted:
        yield fitted.fit(bookings(60))


@pytest.fixture(scope="module")
def wanted(extractor):
    return extractor.extract(TABLE, use_tqdm=False).to_pylist()


def test_the_example_gives_the_records_of_one_process(extractor, wanted, tmp_path, monkeypatch):
    extractor.save(tmp_path / "tuned")
    pq.write_table(TABLE, tmp_path / "in.parquet")
    monkeypatch.setattr(sys, "argv", ["", *(str(tmp_path / name) for name in ("tuned", "in.parquet", "out"))])
    runpy.run_path("examples/on_ray.py")
    assert pq.read_table(tmp_path / "out").sort_by("id").to_pylist() == wanted


def test_each_worker_loads_once_on_its_own_core_and_a_killed_one_costs_no_row(extractor, wanted, tmp_path):
    def extract(batch):
        records = extractor(batch)
        if 300 in batch["id"] and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        service = extractor.extract.__self__._runtime.service
        with (tmp_path / "workers").open("a") as log:
            print(os.getpid(), id(service), service.settings.threads, file=log)
        return records

    rows = ray.data.from_arrow([TABLE.slice(start, 50) for start in range(0, len(TABLE), 50)])
    assert sorted(rows.map_batches(extract, batch_size=50).take_all(), key=lambda row: row["id"]) == wanted
    workers = {tuple(line.split()) for line in (tmp_path / "workers").read_text().splitlines()}
    assert (tmp_path / "killed").exists() and {threads for *_, threads in workers} == {"1"}
    assert len(workers) == len({process for process, *_ in workers})
