import pytest


@pytest.fixture(params=["pandas", "dask"])
def held(request):
    """A function that holds a table in pandas, or in three partitions of Dask."""
    if request.param == "pandas":
        return lambda table: table
    dataframe = pytest.importorskip("dask.dataframe")
    return lambda table: dataframe.from_pandas(table.reset_index(drop=True), npartitions=3)
