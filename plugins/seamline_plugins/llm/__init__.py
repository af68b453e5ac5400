"""The providers of `llm`: one plugin for each model protocol, and the mock, embedded and replay models."""
