"""A checked module in, the source of its Python worker out."""
