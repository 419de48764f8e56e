"""Routing by Worker Deployment Version: which workers may have each task of a queue."""
