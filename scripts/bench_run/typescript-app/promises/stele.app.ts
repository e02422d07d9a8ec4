// The workflows of ../../../bench-app/deployment.toml, written with promises.
import { activity, workflow } from "stele";

export const add = activity(([a, b]: [number, number]) => a + b);

export const chain = workflow(async (total: number) => {
  for (let k = 1; k <= 10; k++) total = await add([total, k]);
  return total;
});

export const fanout = workflow(async ([first, n]: [number, number]) => {
  const calls = Array.from({ length: n }, (_, i) => add([first + i, first + i + 1]));
  return (await Promise.all(calls)).reduce((sum, value) => sum + value, 0);
});
