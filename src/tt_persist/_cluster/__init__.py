"""Internal calls between roles: methods, routed clients, transports and membership."""
