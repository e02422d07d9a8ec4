"""What is stored about a queue. lua/lib/queues/queue_info.lua writes it."""

from msgspec import Struct


class QueueInfo(Struct):
    """The properties of a queue. Its name only tells it from other queues."""

    function_name: str
    begun: bool = False  # it holds workflows that flow control no longer holds back
    caller: str = ""  # for external tasks, the function of the workflow that started them
    priority: int = 0

    @classmethod
    def from_format_2(cls, pool: str, name: str) -> "QueueInfo":
        """For a queue with nothing stored: a function's plain queue, or one that format 2 made.

        Format 2 had a queue's properties as words in its name.
        """
        function_name, _, words = name.partition(" ")
        if pool == "external":
            return cls(function_name, caller=words)
        return cls(function_name, begun=words == "begun")
