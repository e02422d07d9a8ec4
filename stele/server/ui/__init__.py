"""The web UI of `stele serve`: pages drawn on the server, and the forms that act on them."""
