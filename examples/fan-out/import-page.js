export default async function importPage(page) {
  const url = new URL("/items", process.env.CATALOG_URL);
  url.searchParams.set("page", page);
  const response = await fetch(url);
  if (!response.ok) throw `page ${page} answered ${response.status}`;
  return (await response.json()).length;
}
