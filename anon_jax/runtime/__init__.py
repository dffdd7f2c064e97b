"""The machines under a run: several hosts, local or cloud storage, locks and preemption."""
