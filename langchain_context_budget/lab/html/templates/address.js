// The address alone decides what is shown, so links, reload, Back and Forward agree: #session=NAME&call=13
const keys = new Map();
for (const session of data.sessions) {
  // Sessions of two folders can share a name.
  session.key = session.name;
  for (let copy = 2; keys.has(session.key); copy++) session.key = `${session.name} (${copy})`;
  keys.set(session.key, session);
}
const title = document.title;
let current;

function addressOf(session, call, item) {
  return `#${new URLSearchParams({ session: session.key, ...(call && { call }), ...(item && { item }) })}`;
}

function go(address) {
  if (location.hash === address) reveal();
  else location.hash = address;
}

function reveal() {
  if (!current || !new URLSearchParams(location.hash.slice(1)).has("call")) {
    // The link that chose a session is hidden with the list of sessions.
    if (location.hash) byId("session").focus({ preventScroll: true });
    return scrollTo(0, 0);
  }
  const { top, bottom } = byId("call").getBoundingClientRect();
  const stepping = document.activeElement.closest("#call-card") && top >= 0 && bottom <= innerHeight;
  if (stepping) return;
  byId("call-card").scrollIntoView();
  // The keyboard goes where the eye does, and the arrow keys then step through the calls.
  byId("call").focus({ preventScroll: true });
}

function showSession(session) {
  byId("session").value = session ? data.sessions.indexOf(session) : "";
  for (const part of document.querySelectorAll(".for-one")) part.hidden = !session;
  for (const part of document.querySelectorAll(".for-all")) part.hidden = Boolean(session);
  showSummary(session ?? data.overall);
  showLargest(session ? [session] : data.sessions);
  if (!session) return drawAll();
  showCompactions(session);
  drawSession(session);
}

function followAddress() {
  const { session: key, call, item } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const session = keys.get(key) ?? (data.overall ? null : data.sessions[0]);
  if (session !== current) showSession((current = session));
  const asked = session?.calls[call - 1] && call - 1;
  if (session) showCall(session, asked ?? session.calls.length - 1, item);

  const missing = key !== undefined && !keys.has(key) ? `session named ${key}`
    : call !== undefined && asked === undefined && `call ${call} in this session`;
  Object.assign(byId("not-found"), { hidden: !missing, textContent: missing ? `This report has no ${missing}.` : "" });
  document.title = [asked !== undefined && `Call ${call}`, session?.key, title].filter(Boolean).join(" · ");
  // An entry that was visited before has a state, and the browser restores its scroll position.
  if (!history.state) missing ? scrollTo(0, 0) : reveal();
  history.replaceState("visited", "");
}

function step(by) {
  const index = byId("call").valueAsNumber + by;
  if (current.calls[index]) go(addressOf(current, index + 1));
}

byId("session").addEventListener("change", ({ target }) => go(target.value ? addressOf(data.sessions[target.value]) : "#"));
// Dragging shows each call, and only the last enters the history.
byId("call").addEventListener("input", ({ target }) => showCall(current, target.valueAsNumber));
byId("call").addEventListener("change", () => step(0));
byId("earlier").addEventListener("click", () => step(-1));
byId("later").addEventListener("click", () => step(1));
addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && reveal());
addEventListener("hashchange", followAddress);
data.sessions.forEach((session, index) => {
  byId("session").querySelector(`[value="${index}"]`).textContent = session.key;
  byId("sessions")?.tBodies[0].rows[index].cells[0].replaceChildren(link(session.key, addressOf(session)));
});
followAddress();
