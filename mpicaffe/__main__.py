import sys

from mpicaffe import main

sys.exit(main())
