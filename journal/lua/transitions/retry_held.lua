-- Try all of an app's held executions again, a page at a time.
redis.call("HINCRBY", keys.hold_rounds, step.app, 1)
holds.release_page(step.app)
return "done"
