"""WIT as text: reading it, writing it, and the packages that the engine supplies."""
