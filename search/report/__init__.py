"""A run for people to read: report.html, report.md and a LaTeX table, from its folder alone."""
