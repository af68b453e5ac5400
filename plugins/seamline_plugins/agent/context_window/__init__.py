"""The rows `context-window` and `truncation-check`, which both keep the session's `model/window` events up to date."""
