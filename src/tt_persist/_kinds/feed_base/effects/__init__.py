"""What History does alike for streams and channels, outside their transitions."""
