"""What all share about Nexus: its failures, its links and its wire format."""
