"""The kill trial. KILLS=300 runs it in full, KILL_SEED picks other moments, and pytest's -s shows where they landed."""

import shutil
from collections import Counter
from itertools import count
from random import Random

import pytest

from faults.trial_session import TrialSession
from faults.workload import FILES, STEPS, WorkloadModel
from rig.box import OUTER_ENV

KILLS, SEED = int(OUTER_ENV.get("KILLS", "4")), int(OUTER_ENV.get("KILL_SEED", "1"))
PLACES = {"starting", "resuming", "streaming", "in write", "in edit", "in bash", "ending"}

pytestmark = [pytest.mark.needs("bash", "setsid"), *([] if "KILLS" in OUTER_ENV else [pytest.mark.long])]


def time_stages(root, model):
    with TrialSession(root, model) as session:
        stages = session.finish()
    assert session.changed.keys() == FILES.keys() and len(model.requests) == len(STEPS) + 1
    return stages


def stages_to_kill_in(random, number):
    """Pick a stage for the first run and each resumed run. Picking by time would miss the short stages."""
    first = random.choice([*range(number), 0, 0, 1, 1, number - 1])
    return [first, *random.choice([[], [], [1], [random.randrange(6)], [1, random.randrange(2, 6)]])]


def test_a_session_that_is_killed_at_any_moment_resumes_with_nothing_lost_broken_or_left(tmp_path):
    landed, outages = Counter(), 0
    with WorkloadModel() as model:
        timings = [time_stages(tmp_path / f"whole {at}", model) for at in range(1 if KILLS < 100 else 3)]
        stages = [min(seconds) for seconds in zip(*timings, strict=False)]
        for number in count():
            if landed.total() >= KILLS:
                break
            random = Random(f"{SEED}/{number}")
            with TrialSession(tmp_path / f"session {number}", model) as session:
                for stage in stages_to_kill_in(random, len(stages))[: KILLS - landed.total()]:
                    # A stage makes most of its changes early.
                    if place := session.kill(stage, stages[stage] * random.random() ** 2):
                        landed[place] += 1
                    if place and random.random() < 0.25:
                        session.lose_power(random)
                        outages += 1
                session.finish()
            shutil.rmtree(session.box.root)
    print(f"\n{KILLS} kills in {number} sessions, {outages} with a loss of power: {dict(landed.most_common())}")
    assert KILLS < 100 or landed.keys() >= PLACES
