"""What in_child says of a child that never answers."""

import multiprocessing
import os
import signal

import pytest
from support import PATIENCE_SECONDS, in_child


def test_a_hang_is_reported_with_its_place() -> None:
    def stuck_here() -> None:
        signal.pause()

    with pytest.raises(pytest.fail.Exception, match="(?s)it hangs.*in stuck_here"):
        in_child(stuck_here, ours=False, patience=2)


def test_a_crash_is_not_taken_for_a_hang_and_leaves_no_worker() -> None:
    def crash() -> None:
        multiprocessing.get_context("fork").Process(target=signal.pause).start()
        os._exit(9)

    reader, writer = multiprocessing.Pipe(duplex=False)
    with pytest.raises(pytest.fail.Exception, match="it ended with status 9"):
        in_child(crash, ours=False)
    writer.close()
    assert reader.poll(PATIENCE_SECONDS), "the worker still holds the pipe that it inherited"
