"""Where blocks live and run: threads or a cluster, memory, stores and progress. It knows no model."""
