import { importPageSubmit } from "shop:catalog-obelisk-ext/pages";

const AT_ONCE = 10;

export default function importAll(pages) {
  const running = obelisk.createJoinSet({ name: "pages" });
  const pageOf = new Map();
  const report = { items: 0, failed_pages: [] };

  function finishOne() {
    try {
      report.items += running.joinNext();
    } catch {
      report.failed_pages.push(pageOf.get(running.lastId));
    }
    pageOf.delete(running.lastId);
  }

  for (let page = 1; page <= pages; page++) {
    if (pageOf.size === AT_ONCE) finishOne();
    pageOf.set(importPageSubmit(running, page), page);
  }
  while (pageOf.size > 0) finishOne();
  return report;
}
