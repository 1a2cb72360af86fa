"""The `simreg` command. Typer makes it from typed functions, which import what is heavy when they run."""
