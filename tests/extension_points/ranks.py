"""Simulation of two torch ranks in one process."""


def make_sync_keywords(first_metric):
    """Return keywords for a second rank's metric, so that it syncs with `first_metric`."""
    gathered = []

    def record_state(data, group=None):
        gathered.append(data)
        return [data]

    first_metric.sync(dist_sync_fn=record_state, distributed_available=lambda: True)
    return {
        "dist_sync_fn": lambda data, group=None: [gathered[0], data],
        "distributed_available_fn": lambda: True,
    }
