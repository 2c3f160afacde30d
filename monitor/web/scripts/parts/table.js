// Tables, and the one place where lists are sorted and cut into pages. The address says how.

import { linkHere, site } from "./address.js";
import { anchor } from "./pieces.js";
import { counted, html, number } from "./text.js";

/**
 * @typedef {object} Column
 * @property {string} heading
 * @property {(item: any, index: number, shown: any[]) => unknown} cell
 * @property {string} [kind] its class
 * @property {(item: any) => string | number | null | undefined} [key] what it sorts by
 */

const PAGE_ROWS = 100;
const collator = new Intl.Collator("en", { numeric: true });

/** @type {(heading: string, cell: Column["cell"], kind?: string, key?: Column["key"]) => Column} */
export const column = (heading, cell, kind, key) => ({ heading, cell, kind, key });
export const countColumn = (heading, count) => column(heading, (item) => number(count(item)), "number", count);

// The first click puts the greatest number or the first name on top, the second turns that round, and the third
// goes back to the table's own order.
const sortings = (id, { heading }) => [`${id}.${heading}`, `-${id}.${heading}`];

function sorted(id, items, columns) {
  const { sort } = site.query;
  const key = columns.find((each) => sortings(id, each).includes(sort))?.key;
  if (!key) return items;
  const sign = sort.startsWith("-") ? -1 : 1;
  function compare([a], [b]) {
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return sign * (typeof a === "string" ? collator.compare(a, b) : b - a);
  }
  return items
    .map((item) => [key(item) ?? null, item])
    .sort(compare)
    .map(([, item]) => item);
}

function headingCell(id, each, items) {
  if (!each.key || items.length < 2) return html`<th class="${each.kind}">${each.heading}</th>`;
  const choices = sortings(id, each);
  const at = choices.indexOf(site.query.sort);
  const byName = items.some((item) => typeof each.key(item) === "string");
  const order = at < 0 ? "none" : byName === (at === 0) ? "ascending" : "descending";
  return html`<th class="${each.kind}" aria-sort="${order}"><button type="button" class="sort"
    data-to="${linkHere({ sort: choices[at + 1], page: null })}">${each.heading}</button></th>`;
}

// The page that the address asks for, or the nearest that there is, and the links to its neighbours.
export function paged(items) {
  const pages = Math.max(Math.ceil(items.length / PAGE_ROWS), 1);
  const at = /^\d{1,9}$/.test(site.query.page) ? Math.min(Math.max(Number(site.query.page), 1), pages) : 1;
  const to = (page, text) => anchor(linkHere({ page: page > 1 ? page : null }), text);
  const pager = html`<nav class="pager" aria-label="Pages">${at > 1 && to(at - 1, "Previous")}
    <span>Page ${at} of ${pages}</span>${at < pages && to(at + 1, "Next")}</nav>`;
  return { shown: items.slice((at - 1) * PAGE_ROWS, at * PAGE_ROWS), pager: pages > 1 && pager };
}

/**
 * On a narrow screen each row is a card, in which a cell shows its own heading.
 *
 * @param {string} id
 * @param {any[]} items
 * @param {(Column | false)[]} given
 * @param {{ most?: number, more?: string, pages?: boolean, attributes?: (item: any) => unknown }} options
 *   It shows the `most` first items. With the noun `more`, up to a page of the others are behind a line that opens.
 */
export function table(id, items, given, { most = Infinity, more, pages, attributes } = {}) {
  const columns = given.filter((each) => each !== false);
  const cells = (item, index, shown) =>
    columns.map(
      ({ heading, cell, kind }) => html`<td class="${kind}" data-label="${heading}">${cell(item, index, shown)}</td>`,
    );
  const row = (item, index, shown) => html`<tr ${attributes?.(item)}>${cells(item, index, shown)}</tr>`;
  const draw = (shown) => html`<table><thead><tr>${columns.map((each) => headingCell(id, each, items))}</tr></thead>
    <tbody>${shown.map(row)}</tbody></table>`;
  const ordered = sorted(id, items, columns);
  if (pages) {
    const { shown, pager } = paged(ordered);
    return [draw(shown), pager];
  }
  const rest = more ? ordered.slice(most, most + PAGE_ROWS) : [];
  const summary = html`<summary>${counted(rest.length, `more ${more}`)}</summary>`;
  return [draw(ordered.slice(0, most)), rest.length > 0 && html`<details>${summary}${draw(rest)}</details>`];
}
