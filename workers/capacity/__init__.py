"""How much work a worker takes, and which waiting work it keeps in memory."""
