"""What History does for a batch outside its transitions: its RPCs, and its pages."""
