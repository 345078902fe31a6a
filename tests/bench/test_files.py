import duckdb

from bench.benchmarks import files
from bench.data import Data


def test_the_check_passes_both_sides_and_catches_a_spoilt_file(tmp_path):
    comparison = files.comparison(Data("blobs", 400, 16, "float64"), ".csv")
    assert [comparison.check(peer(), False) for peer in comparison.peers.values()] == [None, None]
    answer = comparison.ours()
    assert comparison.check(answer, True) is None
    for spoilt in ("feature_3 + 1e-5 AS feature_3", "cluster // 4 AS cluster"):
        duckdb.sql(f"COPY (SELECT * REPLACE ({spoilt}) FROM '{answer}') TO '{tmp_path / 'spoilt.csv'}'")
        assert comparison.check(tmp_path / "spoilt.csv", True)
