"""For the tests of both ends of a lane."""

import treadle


def in_lane(job):
    return type(job) is not treadle.Job and job._handle._stored() is None
