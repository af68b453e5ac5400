"""Shows what a project's profile would do, and asks whether to trust it. Both a run and `seamline trust` use this."""
