"""The contract of each seam, as tests. A test's docstring states a rule, and its decorator gives the fix."""
