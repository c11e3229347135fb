"""`python -m zoo`, which is how torchrun starts the command."""

import sys

from zoo.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
