import sys

from convexmtl.cli import main

if __name__ == "__main__":
    sys.exit(main())
