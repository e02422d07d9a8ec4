"""The outcome of an execution that failed without returning. Python and Lua both write it."""

# Takes the JSON of the error that callers get, the kind of failure, and the JSON of the reason.
TEMPLATE = '{"err":%s,"execution_failed":{"kind":"%s","reason":%s}}'

CANCELLED_REASON = "It was cancelled."
