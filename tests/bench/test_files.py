import duckdb

from bench.data import Data
from bench.races import files


def test_the_check_passes_both_sides_and_catches_a_spoilt_file(tmp_path):
    contest = files.contest(Data("blobs", 400, 16, "float64"), ".csv")
    assert [contest.check(peer(), False) for peer in contest.peers.values()] == [None, None]
    answer = contest.ours()
    assert contest.check(answer, True) is None
    for spoilt in ("feature_3 + 1e-5 AS feature_3", "cluster // 4 AS cluster"):
        duckdb.sql(f"COPY (SELECT * REPLACE ({spoilt}) FROM '{answer}') TO '{tmp_path / 'spoilt.csv'}'")
        assert contest.check(tmp_path / "spoilt.csv", True)
