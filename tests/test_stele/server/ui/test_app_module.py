"""The pages of an app that declares its functions in stele.app.ts."""

APP = """import { activity, workflow, webhook, sleep } from "stele";

interface Order {
  id: number;
}

const json = () => ({ type: "object", required: ["id"], properties: { id: { type: "integer" } } });
const input = { "~standard": { validate: (value) => ({ value }), jsonSchema: { input: json } } };

export const charge = activity({ input, retries: 0 }, (order: Order) => {
  throw new Error("declined");
});
export const checkout = workflow(() => Promise.all([charge({ id: 1 }), sleep("1d")]));
export const hook = webhook({ route: "POST /orders" }, () => new Response());
"""


async def test_a_failure_shows_its_line_and_a_function_its_input(engine, visitor):
    await engine.start(files={"stele.app.ts": APP})
    await engine.client.submit("app.checkout", id="run")
    await engine.outcome()
    page = await visitor.run()
    assert "declined" in page.text
    assert 'throw new Error("declined");' in page.marked[0]
    page = await visitor.get("function", name="app.charge")
    assert "{ id: number }" in page.text
    assert '"id": 0' in page.text
    assert "/orders" in (await visitor.get("function", name="app.hook")).text
