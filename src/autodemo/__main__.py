import sys

from autodemo.cli import main

sys.exit(main())
