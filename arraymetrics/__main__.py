"""`python -m arraymetrics`."""

from arraymetrics.cli import main

raise SystemExit(main())
