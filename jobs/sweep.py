"""`repsnet sweep` as a Ray job. It takes that command's arguments; see docs/training.md."""

import sys

from repsnet.cli.main import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]])
