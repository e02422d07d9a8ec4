"""The Python clients. They use only the public Redis contract."""
