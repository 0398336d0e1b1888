"""Each script measures captune beside a baseline in one run. See docs/performance.md."""
