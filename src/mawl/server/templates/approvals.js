
// The approvals page. The token goes in a header and never in a cookie, which a browser would also send to
// an app on another port. Cards are only added at the end, and an answered one keeps its size, so that no
// button moves while someone reaches for it.
const SETTLE = 700; // ms for which a button that has just appeared or moved takes no tap
const MOST_CARDS = 300;
const desk = document.getElementById("desk");
const part = (name) => document.getElementById(name);
const authorized = () => ({ Authorization: `Bearer ${localStorage.approvalToken}` });
const cards = (selector = "") => [...part("held").querySelectorAll(`.held${selector}`)];
let version = "";
let timer;

function signOut(why) {
  localStorage.removeItem("approvalToken");
  clearTimeout(timer);
  version = "";
  part("held").replaceChildren();
  part("refused").textContent = why;
  part("sign-in").hidden = false;
  desk.hidden = true;
  signal("", "none");
}

function hold(card) {
  card.inert = true;
  setTimeout(() => (card.inert = false), SETTLE);
}

function finish(card, outcome, tone) {
  card.classList.add("finished");
  card.querySelector(".outcome").className = `outcome ${tone}`;
  card.querySelector(".outcome").textContent = outcome;
  part("clear").disabled = false;
}

function clearFinished() {
  for (const card of cards(".finished")) card.remove();
  cards().forEach(hold);
  part("clear").disabled = true;
  version = ""; // There may be room for more now.
}

function merge(page) {
  const fresh = page.getElementById("held");
  const waiting = new Set(JSON.parse(fresh.dataset.waiting));
  for (const card of cards(":not(.finished, .answering)")) {
    if (!waiting.has(card.dataset.id)) finish(card, "No longer waiting", "none");
  }
  for (const card of cards(".finished:not(.answered)")) {
    if (waiting.has(card.dataset.id)) card.classList.remove("finished"); // Its process was only paused.
  }
  const shown = new Set(cards().map((card) => card.dataset.id));
  for (const card of [...fresh.children]) {
    if (shown.has(card.dataset.id) || part("held").children.length >= MOST_CARDS) continue;
    card.dataset.until = Date.now() + 1000 * card.dataset.left; // The two clocks need not agree.
    part("held").append(card);
    hold(card);
  }
  const unseen = waiting.size - cards().filter((card) => waiting.has(card.dataset.id)).length;
  part("count").textContent = `${waiting.size.toLocaleString("en")} waiting`;
  part("more").textContent = unseen ? `${unseen.toLocaleString("en")} more. Answer these and clear them, or search.` : "";
  part("approver").textContent = fresh.dataset.approver || localStorage.approver || "";
  document.title = `${waiting.size ? `(${waiting.size}) ` : ""}mawl · approvals`;
  countDown();
}

function countDown() {
  for (const card of cards(":not(.finished)")) {
    const left = Math.max(0, Math.round((card.dataset.until - Date.now()) / 1000));
    const [hours, minutes, seconds] = [left / 3600, (left / 60) % 60, left % 60].map(Math.floor);
    const time = hours ? `${hours} h ${minutes} m` : `${minutes}:${String(seconds).padStart(2, "0")}`;
    card.querySelector(".left").textContent = `${time} left`;
    card.querySelector(".left").className = `left pill ${left < 60 ? "poor" : "none"}`;
  }
}

async function poll() {
  clearTimeout(timer);
  const mine = (timer = setTimeout(poll, 10 * PAUSE)); // In case this request never ends.
  try {
    const query = new URLSearchParams({ q: desk.querySelector("[name=q]").defaultValue });
    const response = await fetch(`${location.origin}/approvals?${query}`, {
      headers: { ...authorized(), "If-None-Match": version },
    });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (mine !== timer) return;
    if (response.status === 401) return signOut("That is not an approval token of this server.");
    if (document.hidden && cards(".finished").length) clearFinished();
    if (response.ok) {
      merge(page);
      version = response.headers.get("ETag");
    } else if (response.status !== 304) {
      throw new Error(response.status === 503 ? "no state store" : "not updating");
    }
    signal("live", "good");
  } catch (error) {
    if (mine !== timer) return;
    signal(error instanceof TypeError ? "not updating" : error.message, "poor");
  }
  clearTimeout(timer);
  timer = setTimeout(poll, PAUSE);
}

async function answer(card, verb) {
  if (card.matches(".finished, .answering")) return;
  card.classList.add("answering");
  const query = new URLSearchParams({ by: localStorage.approver ?? "" });
  const response = await fetch(`${location.origin}/api/approvals/${card.dataset.id}/${verb}?${query}`, {
    method: "POST",
    headers: authorized(),
    signal: AbortSignal.timeout(10000),
  }).catch(() => null);
  card.classList.remove("answering");
  card.classList.toggle("answered", Boolean(response?.ok));
  if (response?.ok) finish(card, ...(verb === "approve" ? ["Approved", "good"] : ["Denied", "poor"]));
  else if (response?.status === 409) finish(card, "Too late: it was no longer waiting", "fair");
  else card.querySelector(".failed").textContent = "Not confirmed. Try again.";
  version = "";
  poll();
}

function signIn() {
  part("sign-in").hidden = true;
  desk.hidden = false;
  poll();
}

if (desk) {
  part("sign-in").addEventListener("submit", (event) => {
    event.preventDefault();
    localStorage.approvalToken = part("token").value.trim();
    localStorage.approver = part("name").value.trim();
    part("token").value = "";
    signIn();
  });
  part("held").addEventListener("click", ({ target }) => {
    if (target.matches("button")) answer(target.closest(".held"), target.value);
  });
  part("clear").addEventListener("click", () => (clearFinished(), poll()));
  part("sign-out").addEventListener("click", () => signOut(""));
  document.addEventListener("visibilitychange", () => document.hidden || desk.hidden || poll());
  addEventListener("pageshow", ({ persisted }) => persisted && desk.querySelector("form").reset()); // after Back
  setInterval(countDown, 1000);
  part("name").value = localStorage.approver ?? "";
  if (localStorage.approvalToken) signIn();
  else signOut("");
}
