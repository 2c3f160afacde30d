// The form that reviews one session or a group's. live.js sends it.

import { site } from "../parts/address.js";
import { code, note } from "../parts/pieces.js";
import { html } from "../parts/text.js";

// Both buttons always keep their places, so that a second click cannot land on the opposite one. Each has the rows
// that it would review, and with none it does nothing. `command` is what says the same to `divmon review`.
export function reviewForm(clear, confirm, command, settled) {
  if (site.read_only) {
    const otherwise = [code(`divmon review ${command} --clear`), " or ", code("--confirm")];
    return note(site.read_only, " Someone who may write can run ", otherwise, ".");
  }
  function button(decision, { label, rows }) {
    const revisions = JSON.stringify(Object.fromEntries(rows.map((row) => [row.id, row.revision])));
    return html`<button type="button" id="${decision}" value="${decision}" aria-disabled="${String(!rows.length)}"
      data-revisions="${encodeURIComponent(revisions)}">${label}</button>`;
  }
  return html`<form id="review" class="${settled && "settled"}">
    <input name="note" placeholder="Note (optional)" aria-label="Note" maxlength="2000" autocomplete="off">
    <input name="by" value="${site.reviewer}" placeholder="Your name" aria-label="Your name" maxlength="200" required>
    ${button("cleared", clear)}${button("confirmed", confirm)}</form>`;
}
