// What every part of a page may ask: where it is, and the address of another page.

export const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

// The document's own facts. The router adds the address, the window and the status of the page that it draws.
export const site = JSON.parse(element("site").textContent);

// An address is what follows "#/" in a report, and the last "/" on the live page.
export function currentAddress() {
  return site.live ? location.pathname.replace(/.*\//, "") + location.search : location.hash.replace(/^#\/?/, "");
}

export function parseAddress(address) {
  const [, path, search] = address.match(/^([^?]*?)\/?(?:\?(.*))?$/s);
  return { path, query: Object.fromEntries(new URLSearchParams(search)) };
}

// Relative on the live page, so that a proxy may serve it under a path of its own.
export function link(path, query = {}) {
  const given = Object.entries({ window: site.query?.window, ...query }).filter(([, value]) => (value ?? "") !== "");
  const search = given.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&");
  return `${site.live ? "./" : "#/"}${path}${search && "?"}${search}`;
}

export const linkHere = (changes) => link(site.path, { ...site.query, ...changes });
