"""SimReg from Python. `simreg.debias` and `simreg.open_run` lead here."""
