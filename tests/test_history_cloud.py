"""``storage_options``, against a mock of S3 on the loopback address."""

import io
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import polars as pl
import pytest

import polarhazard as ph

TABLE = ph.simulate(lambda t, x: 2 * x[:, 0], 200, bound=2)
ROLES = {"id": "id", "stop": "stop", "event": "event", "covariates": ["x0"]}
KEY = "dummy-key"


class Bucket(BaseHTTPRequestHandler):
    """Lists and serves ``server.files`` to requests that name the right key."""

    def do_GET(self):
        url, files = urlsplit(self.path), self.server.files
        name = unquote(url.path).removeprefix("/bucket").lstrip("/")
        if f"Credential={KEY}/" not in self.headers.get("Authorization", ""):
            self.answer(403)
        elif not name:
            [prefix] = parse_qs(url.query).get("prefix", [""])
            entries = "".join(
                f"<Contents><Key>{key}</Key><Size>{len(body)}</Size>"
                "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
                for key, body in files.items()
                if key.startswith(prefix)
            )
            self.answer(200, f"<ListBucketResult>{entries}</ListBucketResult>".encode())
        elif name not in files:
            self.answer(404)
        elif wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
            size, (first, last) = len(files[name]), wanted.groups()
            start = int(first) if first else max(size - int(last), 0)
            stop = min(int(last) + 1, size) if first and last else size
            self.answer(206, files[name][start:stop], f"bytes {start}-{stop - 1}/{size}")
        else:
            self.answer(200, files[name])

    do_HEAD = do_GET

    def answer(self, status, body=b"", content_range=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if content_range:
            self.send_header("Content-Range", content_range)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def objects():
    return {}


@pytest.fixture
def options(monkeypatch, objects):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.files = objects
        for number, part in enumerate(TABLE.iter_slices(70)):
            part.write_parquet(file := io.BytesIO())
            server.files[f"table/{number}.parquet"] = file.getvalue()
        options = {
            "aws_endpoint_url": f"http://127.0.0.1:{server.server_port}",
            "aws_allow_http": "true",
            "aws_region": "us-east-1",
            "aws_access_key_id": KEY,
            "aws_secret_access_key": "dummy-secret",
        }
        for name in list(os.environ):
            if name.upper().startswith("AWS_") or name.upper().endswith("_PROXY"):
                monkeypatch.delenv(name)
        # A read that loses its options also comes to the mock, which refuses it.
        for name, value in (options | {"aws_access_key_id": "forgotten"}).items():
            monkeypatch.setenv(name.upper(), value)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield options
        server.shutdown()


@pytest.mark.parametrize("partition_rows", [None, 60])
@pytest.mark.parametrize("path", ["s3://bucket/table/", "s3://bucket/table/*.parquet"])
def test_a_table_in_a_bucket_gives_the_same_fit(options, path, partition_rows):
    history = ph.EventHistory(path, **ROLES, storage_options=options, partition_rows=partition_rows)
    found, expected = (
        ph.Cox().fit(each).survival(TABLE, [0.5])["survival"].to_numpy()
        for each in (history, ph.EventHistory(TABLE, **ROLES))
    )
    assert found == pytest.approx(expected)


def test_a_filtered_scan_keeps_its_own_options(options):
    is_kept = pl.col("x0") > 0.3
    scan = pl.scan_parquet("s3://bucket/table/*.parquet", storage_options=options).filter(is_kept)
    history = ph.EventHistory(scan, **ROLES, partition_rows=60)
    assert pl.concat(piece.ids() for piece in history.pieces).equals(TABLE.filter(is_kept)["id"])


@pytest.mark.parametrize(("name", "key"), [("absent", KEY), ("0", "wrong")])
def test_a_refusal_is_a_data_error(options, name, key):
    path = f"s3://bucket/table/{name}.parquet"
    with pytest.raises(ph.DataError, match=f"{name}.parquet"):
        ph.EventHistory(path, **ROLES, storage_options=options | {"aws_access_key_id": key})


def test_hidden_objects_are_skipped(options, objects):
    objects["table/_temporary/0/0.parquet"] = objects["table/0.parquet"]
    objects["table/.0.parquet.crc"] = b"crc"
    for path in ("s3://bucket/table/", "s3://bucket/table/**/*.parquet"):
        assert ph.EventHistory(path, **ROLES, storage_options=options).totals.rows == 200


@pytest.mark.parametrize("path", ["", "table/", "table/*.parquet", "table/year=2024/"])
def test_a_delta_table_in_a_bucket_is_refused(options, objects, path):
    objects["table/year=2024/0.parquet"] = objects["table/0.parquet"]
    objects["table/_delta_log/00000000000000000000.json"] = b"{}"
    with pytest.raises(ph.DataError, match=r"scan_delta\('s3://bucket/table'\)"):
        ph.EventHistory(f"s3://bucket/{path}", **ROLES, storage_options=options)


def test_a_replaced_or_deleted_object_is_detected(options, objects):
    path = "s3://bucket/table/"
    history = ph.EventHistory(path, **ROLES, storage_options=options, partition_rows=60)
    TABLE.head(70).with_columns(pl.col("x0").reverse()).write_parquet(file := io.BytesIO())
    objects["table/0.parquet"] = file.getvalue()
    with pytest.raises(ph.DataError, match="'x0' has other values"):
        history.pieces[0].rows()
    del objects["table/0.parquet"]
    with pytest.raises(ph.DataError, match=r"has changed.*0\.parquet"):
        history.pieces[0].rows()
