"""Many servers and workers on one PostgreSQL journal, with Temporal to share out the runs."""

from journeyman.errors import needs_extra

with needs_extra("cluster"):
    from journeyman.cluster.temporal import temporal_runner, work

__all__ = ["temporal_runner", "work"]
