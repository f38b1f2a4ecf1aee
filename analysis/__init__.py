"""Run folders to tables and statistics. Knows only the files, and never imports torch."""
