"""A real S3 server on loopback."""

import itertools
import logging

import pytest

BUCKET_NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def s3_options():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    _, port = server.get_host_and_port()
    # With explicit credentials and a region, botocore looks for neither anywhere else.
    yield {
        "key": "testing",
        "secret": "testing",
        "endpoint_url": f"http://127.0.0.1:{port}",
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    server.stop()


@pytest.fixture
def s3(s3_options):
    """The URL of an empty bucket, and the storage options that reach it."""
    import s3fs

    bucket = f"bucket-{next(BUCKET_NUMBERS)}"
    s3fs.S3FileSystem(**s3_options).mkdir(bucket)
    return f"s3://{bucket}", s3_options
