import sys

from dcompile.cli import main

sys.exit(main())
