"""What History does for streams outside their transitions."""
