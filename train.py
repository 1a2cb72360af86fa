"""deepspeed train.py [RECIPE] [key=value ...]"""

import sys

from simreg.cli.main import main
from simreg.support.ranks.signals import stop_with_the_launcher

if __name__ == "__main__":
    stop_with_the_launcher()
    raise SystemExit(main(["train", *sys.argv[1:]]))
