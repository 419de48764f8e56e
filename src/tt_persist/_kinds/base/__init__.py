"""What every kind of run is built from: its state in memory, its RPCs and its specification."""
