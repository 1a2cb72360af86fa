"""deepspeed train.py [RECIPE] [key=value ...]"""

import sys

from simreg.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
