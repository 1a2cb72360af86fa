"""What the usual Hub data sets need beyond their id."""

from typing import Any

from simreg.data.source import Columns, DataSource

_SETTINGS: dict[str, dict[str, Any]] = {
    # Its main branch holds only a loading script, which `datasets` no longer runs.
    "jhu-cogsci/hans": {"revision": "refs/convert/parquet"},
    # Its `premise` is the claim, and its `hypothesis` the evidence.
    "pietrolesci/nli_fever": {
        "columns": {"first": "hypothesis", "second": "premise"},
        "labels": {"0": "SUPPORTS", "1": "NOT ENOUGH INFO", "2": "REFUTES"},
    },
}


def with_hub_defaults(source: DataSource) -> DataSource:
    """Whatever the user has set wins."""
    defaults = _SETTINGS.get(source.path)
    if defaults is None:
        return source
    given = source.model_dump(exclude_defaults=True)
    names_texts = source.columns.first or source.columns.second
    columns = {**({} if names_texts else defaults.get("columns", {})), **given.get("columns", {})}
    return DataSource.model_validate({**defaults, **given, "columns": Columns(**columns)})
