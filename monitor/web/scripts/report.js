// The report: its resources are packed in the document.

import { currentAddress, element, site } from "./parts/address.js";
import { code } from "./parts/pieces.js";
import { counted, html, joined } from "./parts/text.js";
import { loadPage } from "./router.js";
import { fill, leftOut, listen, showPage } from "./screen.js";

const unpacked = new Map();

function unpack(name) {
  if (!unpacked.has(name)) {
    const text = atob(element(`packed-${name}`).textContent);
    const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
    unpacked.set(name, new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
  }
  return unpacked.get(name);
}

/** @type {import("./router.js").Source} */
const packed = {
  status: async () => ({}),
  fleet: () => unpack("fleet"),
  groups: () => unpack("groups"),
  rows: () => unpack("rows"),
  async story(id) {
    if (!(await unpack("rows")).some((row) => row.id === id)) return {};
    const { kinds, stories } = await unpack("stories");
    return { kinds, story: stories.find((story) => story.row.id === id) };
  },
};

function about() {
  const values = site.has_values && html`<b>It holds argument values; share it as you would the files.</b>`;
  const omitted = leftOut("Replay with --signatures and --flags to get every one.").filter(Boolean);
  const rejected = `${counted(site.rejected, "line")} could not be read in full. Replay says why on standard error.`;
  return html`<div class="bar">
    <p>Report on ${joined(site.sources.map(code), " and ")}: ${counted(site.sessions, "session")}. ${values}</p></div>
    ${site.rejected > 0 && html`<p class="notice warning">${rejected}</p>`}
    ${omitted.length > 0 && html`<div class="notice">${omitted}</div>`}`;
}

async function show(followed) {
  const address = currentAddress();
  const draw = await loadPage(address, packed);
  if (address === currentAddress()) showPage(draw(), followed);
}

listen((address, how) => {
  history[how === "sort" ? "replaceState" : "pushState"](null, "", address);
  show(how);
});
addEventListener("hashchange", () => show());
fill("status", about());
show();
