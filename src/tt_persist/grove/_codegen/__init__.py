"""The code generator, which turns a checked module into the source of its Python worker."""
