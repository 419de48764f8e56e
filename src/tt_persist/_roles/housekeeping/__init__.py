"""The Worker role: it purges deleted namespaces, reports damage and clears orphans."""
