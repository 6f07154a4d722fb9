import sys

from highwater.cwl import main

sys.exit(main())
