import pytest

import seamline
from seamline._util import git
from seamline._util.protected_files import GIT, RUN, local_concern


def test_seamlines_own_code_is_protected(box):
    assert local_concern(seamline.__file__, str(box.work), []) == RUN


@pytest.mark.needs("git")
def test_a_later_write_starts_git_once_and_still_sees_a_changed_config(box, monkeypatch):
    def concern():
        return local_concern(str(box.work / "checks/pre-commit"), str(box.work), [])

    box.run("init", program="git")
    assert concern() is None
    started, run_git = [], git.run_git
    monkeypatch.setattr(git, "run_git", lambda *arguments: started.append(arguments) or run_git(*arguments))
    assert concern() is None and len(started) == 1
    box.run("config", "core.hooksPath", "checks", program="git")
    assert concern() == GIT


@pytest.mark.needs("git")
def test_the_hooks_of_a_repository_that_is_created_inside_another_are_seen(box):
    def concern():
        return local_concern(str(box.work / "inner/check.sh"), str(box.work), [])

    box.run("init", program="git")
    (box.work / "inner/.git").mkdir(parents=True)
    assert concern() is None
    box.run("init", "inner", program="git")
    (box.work / "inner/.git/hooks/pre-commit").symlink_to("../../check.sh")
    assert concern() == GIT
