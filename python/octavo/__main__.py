"""The `octavo` command."""

import sys

from octavo import _core


def main() -> int:
    return _core.run_command(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
