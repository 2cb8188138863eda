"""A lab's results as a page, charts, CSV tables and terminal text."""
