from simreg.cli.main import main

raise SystemExit(main())
