#!/bin/sh
# Invokes a step of examples/saga with nothing but redis-cli, and prints the reply.
set -eu
redis=$(stele url)
me="shell-$$"
redis-cli -u "$redis" XADD '{stele}:invocations' '*' \
  function shop:orders/steps.print-label params '[2]' reply_to "$me" >/dev/null
redis-cli -u "$redis" BLPOP "{stele}:reply:$me" 30 | tail -n 1
