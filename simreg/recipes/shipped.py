"""The recipes that come with the package."""

from importlib.resources import files


def shipped_recipes() -> dict[str, str]:
    """Each recipe's text, by name."""
    found = sorted(files("simreg.recipes").iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(".yaml"): file.read_text("utf-8")
        for file in found
        if file.name.endswith(".yaml")
    }
