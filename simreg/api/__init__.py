"""SimReg from Python. `simreg.debias` and `simreg.open_run` lead here."""

from simreg.errors import require_posix

require_posix()
