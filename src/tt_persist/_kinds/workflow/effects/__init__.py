"""What History does for a workflow outside its transitions: its RPCs, and its intents."""
