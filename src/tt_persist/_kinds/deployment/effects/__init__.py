"""What History does for a deployment outside its transitions."""
