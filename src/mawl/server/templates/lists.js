
// The pages about many runs: filters that apply in place, ticks that last, and charts for the keyboard.
const filters = document.querySelector("form.filters");

// Options are only added, so that a menu that is open, or has the focus, keeps its place.
function addChoices(page) {
  for (const menu of filters?.querySelectorAll("select, datalist") ?? []) {
    const known = new Set([...menu.options].map((option) => option.value));
    const added = [...page.getElementById(menu.id).options].filter(({ value }) => !known.has(value));
    menu.append(...added.map(({ value }) => new Option(value, value)));
  }
}

// The form is never replaced, so the focus stays where it is.
async function applyFilters(event) {
  event.preventDefault();
  const query = new URLSearchParams([...new FormData(filters)].filter(([, value]) => value.trim()));
  const address = new URL(location);
  address.search = query;
  if (address.search !== location.search) history.pushState(null, "", address);
  const page = await fetchPage().catch(() => location.reload());
  if (!page) return;
  for (const part of document.querySelectorAll("[data-renewed]")) {
    part.replaceChildren(...page.getElementById(part.id).childNodes);
  }
  for (const field of filters.querySelectorAll("[aria-invalid]")) {
    field.ariaInvalid = page.getElementById(field.id).ariaInvalid;
  }
  filters.querySelector("details").open ||= page.querySelector(".filters details").open;
  showLive(page);
}

// Each is a side and a run's id. They last as long as the tab, whichever rows are shown.
const ticks = () => JSON.parse(sessionStorage.ticks ?? "[]");

function showTicks(chosen = ticks()) {
  sessionStorage.ticks = JSON.stringify(chosen);
  const form = document.getElementById("choosing");
  if (!form) return;
  for (const box of form.querySelectorAll("[type=checkbox]")) {
    box.checked = chosen.some(([side, id]) => side === box.name && id === box.value);
  }
  const [before, after] = ["before", "after"].map((name) => chosen.filter(([side]) => side === name).length);
  const said = form.querySelector("#ticked");
  said.dataset.hint ??= said.textContent;
  said.textContent = chosen.length ? `${before} before, ${after} after` : said.dataset.hint;
  form.querySelector("#untick").hidden = !chosen.length;
  form.querySelector("#compare").disabled = !(before && after);
}

function tick({ name, value, checked }) {
  const others = ticks().filter(([side, id]) => side !== name || id !== value);
  showTicks(checked ? [...others, [name, value]] : others);
}

// A chart is one stop for Tab, and the arrows move among its bars.
function moveAmongBars(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const links = [...(event.target.closest?.(".chart")?.querySelectorAll("a") ?? [])];
  if (step && !event.altKey && !event.metaKey) links[links.indexOf(event.target) + step]?.focus();
}

if (filters) {
  filters.addEventListener("submit", applyFilters);
  filters.addEventListener("change", ({ target }) => {
    if (target.matches("select")) filters.requestSubmit();
  });
  // After Back or Forward, the form and the list are both made again from the address.
  addEventListener("popstate", () => location.reload());
  addEventListener("pageshow", ({ persisted }) => (persisted ? location.reload() : showTicks()));
  addEventListener("renewed", () => showTicks());
  addEventListener("change", ({ target }) => target.matches(".pick input") && tick(target));
  addEventListener("click", ({ target }) => target.matches("#untick") && showTicks([]));
  addEventListener("keydown", moveAmongBars);
  addEventListener("submit", (event) => {
    if (event.target.id !== "choosing") return;
    event.preventDefault();
    location.assign(`/compare?${new URLSearchParams(ticks())}`);
  });
}
