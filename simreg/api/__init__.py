"""SimReg from Python: the typed functions behind `simreg.debias`, `simreg.open_run` and the commands."""

from simreg.errors import require_posix

require_posix()
