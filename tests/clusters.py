"""Dask clusters for the tests."""

import logging

from distributed import LocalCluster


def local_cluster(n_workers):
    """One-thread worker processes on loopback, without a dashboard."""
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )
