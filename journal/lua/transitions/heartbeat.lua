-- Say that a worker is alive and what it can run or, with no `report`, that it has left.
if step.report then
  redis.call("HSET", keys.workers, batch.holder, clock.stamp(step.report))
else
  redis.call("HDEL", keys.workers, batch.holder)
  redis.call("DEL", keys.holder_notifications .. batch.holder)
end
return "reported"
