"""``python -m sb3_ilcr``, the same as the ``sb3-ilcr`` command."""

import sys

from sb3_ilcr.cli import main

if __name__ == "__main__":
    sys.exit(main())
