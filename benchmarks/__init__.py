"""Speed measurements. docs/reference/performance.md has their method and figures."""
