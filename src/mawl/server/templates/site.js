
// The server's pages add this: a part that keeps itself up to date, and a theme that lasts.
const PAUSE = 2000;
const pulse = document.getElementById("pulse");
let fetched = document.getElementById("live")?.innerHTML;

function signal(text, tone) {
  if (pulse.textContent !== text) pulse.textContent = text;
  pulse.className = `pill ${tone}`;
  pulse.hidden = !text;
}

// Rows must not move under someone who is about to click, choose or copy.
function inUse(live) {
  const handled = live.querySelector(":checked, :focus-visible, #runs tbody:hover, .bars:hover, .step[open]");
  return handled || !getSelection().isCollapsed;
}

// The page at this address, or null if the address has changed while it was on its way.
async function fetchPage() {
  const query = location.search;
  // From its parts, since fetch refuses an address that was typed with a password in it.
  const response = await fetch(location.origin + location.pathname + query);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.querySelector(".stack")) throw new Error(response.statusText);
  return query === location.search ? page : null;
}

function showLive(page) {
  const [live, fresh] = [document.getElementById("live"), page.querySelector(".stack")];
  if (fresh.innerHTML === fetched && fresh.id) return;
  fetched = fresh.innerHTML;
  const across = live.querySelector(".scroll")?.scrollLeft;
  live.replaceWith(fresh);
  fresh.querySelector(".scroll")?.scrollTo({ left: across });
  dispatchEvent(new Event("renewed"));
}

async function refresh() {
  const isPaused = () => document.hidden || inUse(document.getElementById("live"));
  if (!document.getElementById("live")) return signal("", "none");
  try {
    const page = document.hidden || (isPaused() && !filters) ? null : await fetchPage();
    if (page) addChoices(page);
    if (page && !isPaused()) showLive(page);
    signal(...(document.getElementById("live") && isPaused() ? ["paused", "none"] : ["live", "good"]));
  } catch {
    signal("not updating", "poor");
  }
  setTimeout(refresh, PAUSE);
}

if (new URLSearchParams(location.search).has("token")) {
  const address = new URL(location); // A cookie has the token by now, and an address gets copied and shared.
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
theme.addEventListener("click", () => (localStorage.theme = document.documentElement.dataset.theme));
if (fetched) {
  signal("live", "good");
  setTimeout(refresh, PAUSE);
}
