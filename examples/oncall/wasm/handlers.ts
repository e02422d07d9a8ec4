import type { IncidentsHandler, SweepHandler } from "../.embabel/realm";

const SERVICES = ["api", "billing", "search"];

type Reported = { id: string; title: string };

export const incidents: IncidentsHandler = async ({ after = "", limit = 20 }, ctx) => {
  const pages = SERVICES.map(async (service) => {
    const reported = await ctx
      .call<Reported[]>("oncall:status/api.read", { service })
      .catch(() => [{ id: "unreachable", title: "Its status page does not answer" }]);
    return reported.map(({ id, title }) => ({ id: `${service}/${id}`, service, title }));
  });
  const rest = (await Promise.all(pages))
    .flat()
    .filter(({ id }) => id > after)
    .sort((a, b) => (a.id < b.id ? -1 : 1));
  const items = rest.slice(0, limit);
  return { items, next: rest.length > limit ? items[limit - 1].id : undefined };
};

export const sweep: SweepHandler = async (_, ctx) => {
  const troubled = new Set<string>();
  let after: string | undefined;
  do {
    const page = await ctx.gateway.oncall.incidents({ after, limit: 100 });
    for (const { service, title } of page.items) {
      troubled.add(service);
      ctx.log(`${service}: ${title}`);
    }
    after = page.next;
  } while (after);
  return { troubled: [...troubled] };
};
