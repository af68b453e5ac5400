"""Keeps a composition for a review, as in `diff` and `trust`, from running code that nobody has accepted."""

from pathlib import Path

from seamline._harness.flags import Flags, Reviewed
from seamline._harness.policy import add_deny_rules
from seamline._harness.policy.files import Policy, read_policies
from seamline._harness.policy.imports import import_refusal, limit_imports, source_of
from seamline._kernel.profile.rows import is_file
from seamline._kernel.tree import Tree


def prepare_review(flags: Flags, reviewed: Reviewed, tree: Tree) -> None:
    """Call this before any plugin is imported."""
    named = read_policies(flags.named_policies(), tree.profile, tree.secrets, reviewed.policy)
    of_machine = read_policies(flags._replace(policy=()).policies(), tree.profile, tree.secrets)
    policies = None if named is None or of_machine is None else [*named, *of_machine]
    limit_imports(tree.loader, policies)
    for row in tree.profile.rows.values():
        is_third_party = row.name and row.enabled and not tree.loader.is_shipped(row.name)
        if is_third_party and (reason := _why_skipped(row.name or "", reviewed, policies, tree)) is not None:
            tree.skipped[row] = reason
    # The machine's own deny rules are left out, so that every machine gets the same result. A policy's other limits
    # depend on the user's model and variables, which a review lacks.
    add_deny_rules(named or (), tree)


def _why_skipped(name: str, reviewed: Reviewed, policies: list[Policy] | None, tree: Tree) -> str | None:
    """Return None if the plugin may be imported. Return a policy's refusal, or "" for code that is not accepted."""
    if not (is_file(name) or name in tree.loader.installed):
        return "" if tree.profile.sources.requires else None  # Otherwise the loader reports the wrong name.
    if refusal := import_refusal(source_of(name, None, tree.loader), policies):
        return refusal
    if not reviewed.are_packages_unchanged:
        return ""
    if is_file(name):
        if not (copy := reviewed.plugin(Path(name))):
            return ""
        tree.loader.copies[name] = copy
    return None
