"""Run folders to tables, statistics and the report. Knows only the files, and never imports torch."""
