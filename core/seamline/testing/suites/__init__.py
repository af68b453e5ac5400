"""The contract of each seam, as rules. A rule's docstring states it, and its decorator says how to mend a breach."""
