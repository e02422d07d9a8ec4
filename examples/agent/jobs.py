"""A support agent that streams its answers, runs tools, and asks before it refunds.

OPENAI_API_KEY=... stele dev --app jobs:app
"""

import asyncio
import json
import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from openai import AsyncOpenAI

import stele

app = stele.App("support")
openai: AsyncOpenAI
Entry = dict[str, Any]  # one message of a conversation, as OpenAI's API has it

MAX_ROUNDS = 10  # how often the model is asked in one turn
ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": about, "parameters": ORDER}}
    for name, about in [("look_up", "Say where an order is."), ("refund", "Refund an order.")]
]


@dataclass
class Say:
    """What the user typed."""

    text: str


@dataclass
class Decide:
    """The user's answer to the request for approval of one tool call."""

    call_id: str
    approved: bool


@dataclass
class Interrupt:
    """Stops the turn that is under way."""


@app.on_start
def connect() -> None:
    global openai
    openai = AsyncOpenAI(max_retries=0)  # Stele retries


@app.activity(retries=3, timeout=120)
async def ask_model(history: list[Entry]) -> Entry:
    model = os.environ.get("OPENAI_MODEL", "gpt-4o-mini")
    async with openai.chat.completions.stream(model=model, messages=history, tools=TOOLS) as events:
        async for event in events:
            if event.type == "content.delta" and event.delta:
                stele.emit({"type": "token", "text": event.delta})
        reply = (await events.get_final_completion()).choices[0].message
    entry: Entry = {"role": "assistant", "content": reply.content}
    if reply.tool_calls:
        fields = {"id": True, "type": True, "function": {"name", "arguments"}}
        entry["tool_calls"] = [call.model_dump(include=fields) for call in reply.tool_calls]
    return entry


@app.activity
async def look_up(order: int) -> str:
    return f"Order {order} was lost in the post."


@app.activity
async def refund(order: int) -> str:
    print(f"Refunded order {order} under the key {stele.current().id}")
    return f"Order {order} is refunded."


async def is_approved(call_id: str, question: str) -> bool:
    stele.set_state({"status": "waiting for approval", "question": question})
    stele.emit({"type": "approval", "call_id": call_id, "text": question})
    try:
        async with asyncio.timeout(3600):
            while (decision := await stele.receive(Decide)).call_id != call_id:
                pass  # a second click on an earlier question must not answer this one
            return decision.approved
    except TimeoutError:
        return False
    finally:
        stele.set_state({"status": "working"})
        stele.emit({"type": "decided"})


async def run_tool(call: Entry, result: Entry, one_question: asyncio.Lock) -> None:
    """Fills in `result`. The model is told of a failure, so that it can try something else."""
    name = call["function"]["name"]
    try:
        tool = {"look_up": look_up, "refund": refund}[name]
        order = int(json.loads(call["function"]["arguments"])["order"])
        if tool is refund:
            async with one_question:
                if not await is_approved(call["id"], f"Refund order {order}?"):
                    result["content"] = "The user did not approve this."
                    return
        result["content"] = await tool(order)
    except (KeyError, TypeError, ValueError, stele.Failed) as error:
        result["content"] = f"The call failed: {error!r}"


async def take_turn(history: list[Entry]) -> None:
    """Adds to `history`, which stays valid for the model wherever this is cancelled."""
    one_question = asyncio.Lock()
    for _ in range(MAX_ROUNDS):
        reply = await ask_model(history)
        history.append(reply)
        if "tool_calls" not in reply:
            return
        async with asyncio.TaskGroup() as tools:
            for call in reply["tool_calls"]:
                unknown = "The user interrupted this call. It may have had its effect."
                result = {"role": "tool", "tool_call_id": call["id"], "content": unknown}
                history.append(result)
                tools.create_task(run_tool(call, result, one_question))
    stele.emit({"type": "notice", "text": f"Stopped after {MAX_ROUNDS} rounds."})


@app.workflow(messages=[Say, Decide, Interrupt])
async def chat(history: list[Entry]) -> None:
    """One run is one turn. The conversation ends after a day of silence."""
    stele.set_state({"status": "idle"})
    # A decision or an interruption that comes between turns is too late, and is dropped.
    while not isinstance(message := await stele.receive(timeout=timedelta(days=1)), Say):
        if message is None:
            return
    history.append({"role": "user", "content": message.text})
    stele.set_state({"status": "working"})
    stele.emit({"type": "user", "text": message.text})

    turn = asyncio.create_task(take_turn(history))
    interruption = asyncio.create_task(stele.receive(Interrupt))
    await asyncio.wait([turn, interruption], return_when=asyncio.FIRST_COMPLETED)
    interruption.cancel()
    turn.cancel()
    await asyncio.wait([turn])
    if turn.cancelled():
        stele.emit({"type": "notice", "text": "Interrupted."})
    elif error := turn.exception():
        print(f"The turn failed: {error}")
        stele.emit({"type": "notice", "text": "The model could not answer. Try again."})
    stele.continue_as_new(history)
