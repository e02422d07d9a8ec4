"""Everything that Stele keeps in Redis. The only package that knows the private keys."""
