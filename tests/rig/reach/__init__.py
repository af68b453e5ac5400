"""The parts of the test that `reach` and `diff` are true.

In reading order: `scene` makes the files and servers, `stacks` makes random profiles, `actions` lists what the model
tries, `trial` has the model try it, and `oracle` says what should have happened.
"""
