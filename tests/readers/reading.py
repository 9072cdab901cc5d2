from ferrule.readers.options import ReadOptions
from ferrule.readers.rows import open_rows


def rows_of(path, **options):
    with open_rows(str(path), ReadOptions(**options)) as rows:
        return list(rows)


def read(folder, content, name="in.csv", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return rows_of(folder / name, **options)


def texts(folder, content, name="in.csv", **options):
    return [row.text for row in read(folder, content, name, **options)]


def notices(folder, content, name="in.csv"):
    (folder / name).write_text(content)
    with open_rows(str(folder / name), ReadOptions()) as rows:
        assert list(rows) == list(rows)
        return rows.source.notices
