export default async function read(service) {
  const response = await fetch(`${process.env.STATUS_URL}/${encodeURIComponent(service)}.json`);
  if (!response.ok) throw `the status page answered ${response.status}`;
  const { incidents } = await response.json();
  return incidents.map(({ id, title }) => ({ id, title }));
}
