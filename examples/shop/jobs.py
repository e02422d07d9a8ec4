# jobs.py
import asyncio

import stele

app = stele.App("shop")


@app.activity
async def reserve(item: str) -> int:
    print(f"Reserved {item}")  # Use any package here: httpx, Django, Pillow.
    return 1250


@app.activity(retries=3, timeout=30)
def charge(cents: int) -> str:
    print(f"Charged {cents} cents")
    return f"paid {cents}"


@app.workflow
async def checkout(items: list[str], wait: float = 0) -> str:
    prices = await asyncio.gather(*map(reserve, items))
    await asyncio.sleep(wait)  # It may be 30 days: a sleeping workflow holds no worker.
    return await charge(sum(prices))
