
// The server's pages add this: filters that apply at once, and a part that keeps itself up to date.
const PAUSE = 2000;
const pulse = document.getElementById("pulse");
const filters = document.querySelector(".filters");
let fetched = document.getElementById("live")?.innerHTML;

function signal(text, tone) {
  if (pulse.textContent !== text) pulse.textContent = text;
  pulse.className = `pill ${tone}`;
  pulse.hidden = !text;
}

function allowComparing() {
  const button = document.getElementById("compare");
  const chosen = (side) => document.querySelector(`[name=${side}]:checked`);
  if (button) button.disabled = !(chosen("before") && chosen("after"));
}

// Rows must not move under someone who is about to click, choose or copy.
function inUse(live) {
  const handled = live.querySelector(":checked, :focus-visible, #runs tbody:hover, .step[open]");
  return handled || !getSelection().isCollapsed;
}

async function refresh() {
  const live = document.getElementById("live");
  if (!live) return signal("", "none");
  if (document.hidden || inUse(live)) {
    signal("paused", "none");
  } else {
    try {
      // From its parts, since fetch refuses an address that was typed with a password in it.
      const response = await fetch(location.origin + location.pathname + location.search);
      if (!response.ok) throw new Error(response.statusText);
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector(".stack");
      if ((fresh.innerHTML !== fetched || !fresh.id) && !inUse(live)) {
        fetched = fresh.innerHTML;
        const across = live.querySelector(".scroll")?.scrollLeft;
        live.replaceWith(fresh);
        fresh.querySelector(".scroll")?.scrollTo({ left: across });
        allowComparing();
      }
      signal("live", "good");
    } catch {
      signal("not updating", "poor");
    }
  }
  setTimeout(refresh, PAUSE);
}

filters?.addEventListener("change", ({ target }) => target.matches("select") && filters.requestSubmit());
filters?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});
if (new URLSearchParams(location.search).has("token")) {
  const address = new URL(location); // A cookie has the token by now, and an address gets copied and shared.
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
theme.addEventListener("click", () => (localStorage.theme = document.documentElement.dataset.theme));
addEventListener("change", allowComparing);
addEventListener("pageshow", allowComparing);
if (fetched) {
  signal("live", "good");
  setTimeout(refresh, PAUSE);
}
