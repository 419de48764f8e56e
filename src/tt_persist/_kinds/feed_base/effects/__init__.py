"""What History does for streams and channels outside their transitions."""
