"""The work around training: databases, progress and metrics, plots, prediction and export."""
