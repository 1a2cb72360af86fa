"""Label Studio's own JSON export: tasks that hold their `data` and their `annotations`."""

from typing import Any

from simreg.data.remarks import Remarks
from simreg.data.source import DataSource
from simreg.errors import InputError


def label_studio_rows(tasks: list[Any], source: DataSource, remarks: Remarks) -> list[Any]:
    """A row for each task, with a column for each question. Records of any other kind stay as they are."""
    if not all(
        isinstance(task, dict) and isinstance(task.get("data"), dict) and "annotations" in task
        for task in tasks
    ):
        return tasks
    try:
        answers = [_answers(task["annotations"], number, remarks) for number, task in enumerate(tasks, 1)]
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{source.path}: its `annotations` are not as Label Studio exports them.") from None
    questions = list(dict.fromkeys(name for each in answers for name in each))
    # The only question is the label, whatever the project calls it.
    columns = {"label": questions[0]} if len(questions) == 1 and not source.columns.label else {}
    columns = columns or {name: name for name in questions}
    return [
        {
            "id": task.get("id"),
            **task["data"],
            **{column: given.get(name) for column, name in columns.items()},
        }
        for task, given in zip(tasks, answers, strict=True)
    ]


def _answers(annotations: list[Any], number: int, remarks: Remarks) -> dict[str, Any]:
    """By question. Where annotators disagree, and none is marked as right, there is no answer."""
    done = [each for each in annotations if not each.get("was_cancelled")]
    given: dict[str, list[Any]] = {}
    for annotation in [each for each in done if each.get("ground_truth")] or done:
        own: dict[str, list[Any]] = {}
        for result in filter(lambda result: "from_name" in result, annotation["result"]):
            value = result["value"]
            is_whole = result["type"] in ("choices", "rating") and "start" not in value
            own.setdefault(result["from_name"], []).append(value[result["type"]] if is_whole else value)
        for name, values in own.items():
            given.setdefault(name, []).append(values[0] if len(values) == 1 else values)
    disputed = [name for name, values in given.items() if values.count(values[0]) < len(values)]
    for name in disputed:
        remarks.note(number, f"the annotators disagree on '{name}'")
    return {name: None if name in disputed else values[0] for name, values in given.items()}
