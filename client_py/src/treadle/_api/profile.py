"""How parallel a job has been, as users see it."""

import dataclasses
from collections import defaultdict

from treadle.v1 import activity_pb2

from .activity import PHASES, STATES, names_of

_KINDS = names_of(activity_pb2.Diagnosis.Kind, "KIND_")


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """A likely reason why a job did not keep all the workers busy."""

    kind: str
    """Such as "gil", "lock_contention", "collection_pauses" or "straggler"."""
    finding: str
    """What was measured, as a sentence."""
    advice: str
    """What to change."""


@dataclasses.dataclass(frozen=True)
class Profile:
    """How parallel a job has been, from `Job.profile()`."""

    seconds: float
    """From when a worker first had the job to when one last did."""
    cpu_seconds: float
    """The processor time that the workers spent on it, in all."""
    parallelism: float
    """`cpu_seconds / seconds`: how many cores it really kept busy."""
    by_state: dict[str, float]
    """The workers' seconds in each state of a `Span`."""
    by_phase: dict[str, float]
    """The workers' seconds in each phase of a `Span`."""
    diagnoses: list[Diagnosis]
    """The gravest first."""
    partial: bool
    """Its earliest spans may have been dropped."""


def to_profile(profile: activity_pb2.Profile) -> Profile:
    by_state: defaultdict[str, float] = defaultdict(float)
    by_phase: defaultdict[str, float] = defaultdict(float)
    for share in profile.shares:
        by_state[STATES[share.state]] += share.seconds
        by_phase[PHASES[share.phase]] += share.seconds
    return Profile(
        seconds=profile.seconds,
        cpu_seconds=profile.cpu_seconds,
        parallelism=profile.parallelism,
        by_state=dict(by_state),
        by_phase=dict(by_phase),
        diagnoses=[
            Diagnosis(_KINDS.get(each.kind, "other"), each.finding, each.advice)
            for each in profile.diagnoses
        ],
        partial=profile.partial,
    )
