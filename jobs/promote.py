"""`repsnet promote` as a Ray job. It takes that command's arguments; see docs/cluster.md."""

import sys

from repsnet.cli.main import main

if __name__ == "__main__":
    main(["promote", *sys.argv[1:]])
