"""The name of every key. docs/architecture.md says what each holds."""

FORMAT = 3  # of all that is stored; see journal/redis/migration.py
GROUP = "dispatchers"


class Keys:
    """A name that ends in a colon is a prefix. The Lua library gets the same names."""

    def __init__(self, tag: str = "{stele}") -> None:
        self.tag = tag
        # Public.
        self.invocations = f"{tag}:invocations"
        self.results = f"{tag}:results"
        self.rejected = f"{tag}:rejected"
        self.reply = f"{tag}:reply:"
        self.shards = f"{tag}:shards"  # what a client assumed before the engine existed
        # The engine.
        self.meta = f"{tag}:meta"
        self.settings = f"{tag}:settings"
        self.catalog = f"{tag}:catalog"
        self.realms = f"{tag}:realms"
        self.apps = f"{tag}:apps"
        self.schedules = f"{tag}:schedules"
        self.progress = f"{tag}:progress"
        self.ticks = f"{tag}:ticks"
        self.tick = f"{tag}:tick:"
        self.versions = f"{tag}:versions"
        self.usage = f"{tag}:usage"
        self.sources = f"{tag}:sources"
        # One execution.
        self.execution = f"{tag}:x:"
        self.history = f"{tag}:h:"
        self.responses = f"{tag}:r:"
        self.logs = f"{tag}:logs:"
        self.waiters = f"{tag}:waiters:"
        self.open_stubs = f"{tag}:stubs:"
        self.early_answers = f"{tag}:answers:"
        self.answered = f"{tag}:answered:"
        self.readers = f"{tag}:readers:"
        self.unchecked = f"{tag}:unchecked:"
        self.parked_delays = f"{tag}:parked:"
        self.delays = f"{tag}:delays:"
        # All executions.
        self.by_status = f"{tag}:shelf:"
        self.status_index = f"{tag}:shelves"
        self.ended = f"{tag}:ended"
        self.expiring = f"{tag}:expiring"
        self.purging = f"{tag}:purging"
        self.workflows = f"{tag}:workflows"
        self.tasks = f"{tag}:tasks"
        self.queue = f"{tag}:line:"
        self.queue_index = f"{tag}:lines:"
        self.queue_info = f"{tag}:queue-info"
        self.limits = f"{tag}:limits"
        self.permits = f"{tag}:permits:"
        self.starts = f"{tag}:starts:"
        self.partition = f"{tag}:lane:"
        self.round_robin = f"{tag}:turns:"
        self.held = f"{tag}:held:"
        self.awaiting_memory = f"{tag}:awaiting-memory"
        self.request_index = f"{tag}:actions"
        self.expedited = f"{tag}:expedited"
        self.follow_ups = f"{tag}:follow-ups"
        self.faults = f"{tag}:faults"
        self.leases = f"{tag}:leases"
        self.timers = f"{tag}:timers"
        self.totals = f"{tag}:totals"
        self.minutes = f"{tag}:minutes:"
        # Processes.
        self.workers = f"{tag}:workers"
        self.notifications = f"{tag}:signals"
        self.holder_notifications = f"{tag}:inbox:"
        self.batch = f"{tag}:batch:"
