"""From Parquet to Parquet on Ray Data: python examples/on_ray.py TUNED INPUT OUTPUT"""

import sys
from pathlib import Path

import ray

from ferrule import Extractor

tuned, source, target = sys.argv[1:]
with Extractor.load(tuned) as extractor:
    rows = ray.data.read_parquet(source)
    records = rows.map_batches(
        extractor, batch_format="pyarrow", batch_size=1024, num_cpus=1, fn_kwargs={"column": "text"}
    )
    records.write_parquet(str(Path(target).absolute()))
