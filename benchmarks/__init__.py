"""Each script measures captune beside a baseline in one run. docs/performance.md has the figures."""
