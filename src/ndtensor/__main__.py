"""``python -m ndtensor``."""

import sys

from ndtensor._cli import main

if __name__ == "__main__":
    sys.exit(main())
