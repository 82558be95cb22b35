from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from gpt2zh.data.stream import TokenStream
from gpt2zh.errors import UserError


def write_shard(file, ids):
    np.array(ids, "<u2").tofile(file)
    return file, len(ids)


def test_thousands_of_shards_in_many_streams_and_threads_keep_no_handle(tmp_path):
    shards = [write_shard(tmp_path / f"{index}.bin", range(3 * index, 3 * index + 3)) for index in range(2000)]
    streams, before = [TokenStream(shards, 6000) for _ in range(4)], psutil.Process().num_fds()
    with ThreadPoolExecutor(4) as pool:
        for ids in pool.map(lambda stream: stream.read(1, 5999), streams):
            assert ids.tolist() == list(range(1, 5999))
    assert psutil.Process().num_fds() <= before


def test_reading_far_into_a_huge_file(tmp_path):
    with (tmp_path / "huge.bin").open("wb") as file:
        file.seek(2 * (10**10 - 2))
        file.write(np.array([7, 8], "<u2").tobytes())
    assert TokenStream([(tmp_path / "huge.bin", 10**10)], 9).read(10**10 - 3, 10**10).tolist() == [0, 7, 8]


def test_a_new_stream_reads_the_file_that_is_there_now(tmp_path):
    assert TokenStream([write_shard(tmp_path / "a.bin", [1, 2])], 9).read(0, 2).tolist() == [1, 2]
    (tmp_path / "a.bin").unlink()
    assert TokenStream([write_shard(tmp_path / "a.bin", [3, 4])], 9).read(0, 2).tolist() == [3, 4]


def test_damage_that_shows_while_reading_is_named(tmp_path):
    stream = TokenStream([write_shard(tmp_path / "a.bin", [1, 9, 2, 3])], 9)
    with pytest.raises(UserError, match=r"a\.bin holds the id 9"):
        stream.read(0, 4)


@pytest.mark.parametrize("now", [[], [4, 5, 6], [4, 5, 6, 7, 8]])
def test_a_shard_that_is_replaced_under_a_running_job_is_not_read(tmp_path, now):
    stream = TokenStream([write_shard(tmp_path / "a.bin", [0, 1, 2, 3])], 9)
    write_shard(tmp_path / "a.bin", now)
    with pytest.raises(UserError, match=r"a\.bin has changed while in use"):
        stream.read(0, 2)
