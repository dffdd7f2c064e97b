"""The lock in a bucket, against the emulator."""

import contextlib
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

import google.cloud.storage
import pytest
from etils import epath
from gcp_storage_emulator import server as emulator
from gcp_storage_emulator.handlers import objects

from anon_jax.errors import Busy, UserError
from anon_jax.runtime import locks

NAME = "run/.lock"
LOCK = epath.Path(f"gs://bucket/{NAME}")


def conditional(handler):
    """The real service checks `ifGenerationMatch`, and the emulator ignores it."""

    def handle(request, response, storage):
        latest = storage.objects.get("bucket", {}).get(NAME, {}).get("generation", "0")
        if request.query.get("ifGenerationMatch", [latest]) == [latest]:
            handler(request, response, storage)
        else:
            response.status = HTTPStatus.PRECONDITION_FAILED

    return handle


@pytest.fixture(autouse=True)
def other(bucket, monkeypatch):
    """The lock's file, as another run sees it."""
    for _, handlers in emulator.HANDLERS:
        for method, handler in handlers.items():
            if handler in (objects.insert, objects.delete):
                monkeypatch.setitem(handlers, method, conditional(handler))
    for name, value in (bucket.environment | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.1)
    return google.cloud.storage.Client(project=None).bucket("bucket").blob(NAME)


@pytest.fixture(autouse=True)
def exits(monkeypatch):
    """The statuses with which a holder would have ended its process."""
    monkeypatch.setattr(locks.os, "_exit", (statuses := queue.Queue()).put)
    return statuses


def test_a_living_holder_keeps_others_out(bucket, monkeypatch):
    monkeypatch.setattr(locks, "_MISSED_BEATS", 200)  # A loaded machine can hold up a few beats.
    with locks.hold(LOCK), pytest.raises(Busy), locks.hold(LOCK):
        pass
    assert bucket.names() == []


@pytest.mark.parametrize("is_abandoned", [False, True])
def test_of_runs_that_all_found_the_lock_free_only_one_gets_it(other, monkeypatch, is_abandoned):
    if is_abandoned:
        other.upload_from_string("left by a run that was killed")
    all_found_it_free, all_tried, write = threading.Barrier(3), threading.Barrier(3), locks._Lease._write

    def write_together(lease):
        if not lease._thread.is_alive():
            all_found_it_free.wait(20)
        return write(lease)

    def compete(_):
        with contextlib.suppress(Busy), locks.hold(LOCK):
            all_tried.wait(20)
            return "held"
        all_tried.wait(20)
        return "busy"

    monkeypatch.setattr(locks._Lease, "_write", write_together)
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(compete, range(3))) == ["busy", "busy", "held"]


def test_a_holder_that_was_replaced_stops_and_leaves_the_new_lock_alone(bucket, other, exits):
    with locks.hold(LOCK):
        other.upload_from_string("another run")
        assert exits.get(timeout=20) == Busy.status
    assert bucket.read(NAME) == b"another run"


def test_a_write_whose_answer_was_lost_does_not_cost_the_lock(bucket, monkeypatch, exits):
    upload = google.cloud.storage.Blob.upload_from_string

    def sent_twice(*arguments, **options):
        upload(*arguments, **options)
        upload(*arguments, **options)

    monkeypatch.setattr(google.cloud.storage.Blob, "upload_from_string", sent_twice)
    with locks.hold(LOCK):
        time.sleep(3 * locks.BEAT_SECONDS)
    assert exits.empty() and bucket.names() == []


def test_a_bucket_that_cannot_be_written_is_a_users_error():
    lock = epath.Path("gs://missing/run/.lock")
    with pytest.raises(UserError, match="cannot lock gs://missing/run"), locks.hold(lock):
        pass
