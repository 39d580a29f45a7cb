from spkdet_lib.cli import main

raise SystemExit(main())
