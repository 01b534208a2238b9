"""Writing snapshots, and going on from them. Nothing here imports the training loop."""

from mpicaffe.solvers.snapshots.snapshots import Snapshots, start_from, start_nets, writes_snapshots

__all__ = ["Snapshots", "start_from", "start_nets", "writes_snapshots"]
