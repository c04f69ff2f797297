// One call's view: what it sent, and what became of each stored message.
const UNSURE = "shortened or left out";
const FATES = ["whole", "digest", "row", "folded", "shortened", "looked up", "left out", UNSURE];
const MEANINGS = {
  digest: "a table or an outline of it was sent.",
  row: "its text was left out. The journal says what it was and how it ended.",
  folded: "its text was left out. The journal only counts it.",
};
const SPELT = { row: "row, text left out", folded: "folded, text left out" };

const policyOf = ({ policy, fallback }) => (fallback ? `${policy} (fallback: ${fallback})` : policy);
const describeCompaction = (one) =>
  `Compacted from ${number(one.tokens_before)} to ${number(one.tokens_after)} tokens, and from `
  + `${number(one.messages_before)} to ${number(one.messages_after)} messages. `
  + `Policy: ${policyOf(one)}. Reason: ${one.reason}.`;

// Calls that extend one another share a listing, whose sizes each scales to its own count.
function sentItems({ listings, items }, call) {
  if (call?.listing === undefined) return [];
  const { rows, sizes, groups } = listings[call.listing];
  const size = (place) => Math.round(sizes[place] * call.scales[groups?.[place] ?? 0]);
  return rows.slice(0, call.length).map((row, place) => ({ ...items[row], row, place, tokens: size(place) }));
}

// Each stored message as it was last seen, with its whole size if any call so far has recorded that.
function storedMessages(session, index) {
  const known = [];
  const calls = session.calls.slice(0, index + 1).filter(({ stored }) => stored !== undefined);
  calls.forEach((call, at) => {
    // A subagent that is called again starts anew, and a fork drops the history's end.
    known.length = call.step === 1 ? 0 : Math.min(known.length, call.stored);
    for (const item of call.unsent ?? []) known[item.position] = { item, whole: item.tokens };
    // The next call holds all of this one if they share a listing.
    if (calls[at + 1]?.listing === call.listing) return;
    for (const item of sentItems(session, call).filter(({ position }) => position !== null)) {
      const stored = session.items[item.row];
      if (!item.shortened) known[item.position] = { item: stored, whole: item.tokens };
      else known[item.position] ??= { item: stored };
    }
  });
  return known;
}

// An older capture does not list what its excerpts quote, but its last compaction counted them.
function fateByCount(sent, compaction) {
  const inPlace = sent.filter((item) => item.shortened).length;
  if (!compaction) return sent.some((item) => item.added) ? UNSURE : "left out";
  return compaction.shortened === inPlace ? "left out" : UNSURE;
}

// The request's items in order, with each stored message that it lacks in the place where it would stand.
function itemsOf(session, index, compaction) {
  const call = session.calls[index];
  const sent = sentItems(session, call);
  const known = storedMessages(session, index);
  const omitted = session.omissions[call.omitted];
  const [quoted, lookedUp] = [omitted?.quoted, omitted?.looked_up].map((positions) => new Set(positions));
  const fates = [];
  for (const [start, end, fate] of omitted?.fates ?? []) {
    for (let at = start; at < Math.min(end, call.stored); at++) fates[at] = fate;
  }
  // An older capture calls a message quoted even if only its call was listed.
  const fallback = (position) => (!omitted ? fateByCount(sent, compaction) : quoted.has(position) ? UNSURE : "left out");
  const isNoted = (position) => (omitted?.fates
    ? omitted.notes.some(({ start, end }) => start <= position && position < end) : position < omitted?.summarized);
  const orLookedUp = (position, fate) => (fate !== "whole" && lookedUp.has(position) ? "looked up" : fate);

  function absent(position) {
    const { item = { name: `message ${position + 1}` }, whole = "unknown" } = known[position] ?? {};
    const fate = orLookedUp(position, fates[position] ?? fallback(position));
    const after = fate === "looked up" ? "in the lookup"
      : ["whole", "digest", "shortened"].includes(fate) ? `in the ${omitted?.journal ? "journal" : "excerpts"}`
      : fate === UNSURE ? "unknown" : isNoted(position) ? "see the notes" : 0;
    return { ...item, position, tokens: 0, fate, before: whole, after };
  }
  function present(item) {
    if (item.position === null) return { ...item, fate: item.added ? "added" : "", before: "", after: item.tokens };
    const fate = orLookedUp(item.position, fates[item.position] ?? (item.shortened ? "shortened" : "whole"));
    const before = item.shortened ? known[item.position]?.whole ?? "unknown" : item.tokens;
    return { ...item, fate, before, after: item.tokens };
  }

  const held = new Set(sent.map(({ position }) => position));
  const gapFrom = (start) => {
    const gap = [];
    for (let at = start; at < call.stored && !held.has(at); at++) gap.push(absent(at));
    return gap;
  };
  const start = sent.findIndex((item) => item.position !== null || item.added);
  const [opening, rest] = start < 0 ? [sent, []] : [sent.slice(0, start), sent.slice(start)];
  return [
    ...opening.map(present),
    ...gapFrom(0),
    ...rest.flatMap((item) => [present(item), ...(item.position === null ? [] : gapFrom(item.position + 1))]),
  ];
}

function describeFates(session, items, compaction) {
  if (session.kind === "conversation") {
    return "A saved conversation does not tell what was sent, so each message is taken to have gone whole.";
  }
  if (!items) {
    const counts = compaction?.evicted !== undefined
      ? `By the last compaction, ${number(compaction.evicted)} in all were left out, and ${number(compaction.shortened)} listed or shortened. ` : "";
    return `This source does not list the messages. ${counts}A capture tells what became of each.`;
  }
  const counts = FATES.map((fate) => [items.filter((item) => item.fate === fate).length, fate]);
  return [
    `Stored messages: ${counts.filter(([n]) => n).map(([n, fate]) => `${number(n)} ${fate}`).join(", ") || "none"}.`,
    items.some(({ after }) => /^in /.test(after))
      && "One that is quoted has no count of its own: its tokens are in the added item.",
    items.some(({ before }) => before === "unknown")
      && "A size is unknown where the source never saw the message whole.",
    items.some(({ fate }) => fate === UNSURE) && "This source does not record which messages were quoted.",
  ].filter(Boolean).join(" ");
}

function itemRow(session, index, item, previousRows) {
  const swatch = element("span", "swatch");
  swatch.style.background = item.category === undefined ? "var(--idle)" : colour(item.category);
  const name = element("span", "", swatch, item.name);
  if (item.digest) name.title = `content/${item.digest}`;
  const isSent = item.place !== undefined;
  const cache = !isSent ? "" : item.place < session.calls[index].reused ? "reused"
    : previousRows.has(item.row) ? "forfeited" : "new";
  const repeats = element("span", "", isSent && item.repeated >= 0.05 ? `${Math.round(item.repeated * 100)}%` : "");
  if (repeats.textContent && item.holder !== null) repeats.title = `Chiefly from ${session.items[item.holder].name}`;
  const { fate, before, after, source, type, authority } = item;
  const made = row("items", [name, SPELT[fate] ?? fate, before, after, source, type, authority, cache, repeats]);
  made.dataset.fate = fate ?? "";
  return made;
}

function showNotes(session, call) {
  const notes = session.omissions[call.omitted]?.notes ?? [];
  const stretch = ({ start, end }) => (end > start + 1 ? `messages ${start + 1}-${end}` : `message ${end}`);
  const unstored = notes.filter(({ digest }) => !session.written[digest]);
  const remedy = session.kind === "capture" ? " A capture keeps it with CONTEXT_BUDGET_CAPTURE_CONTENT=true." : "";
  fill(byId("call-notes"), notes.length ? [
    element("h3", "", "The model's notes in this request"),
    ...notes.filter(({ digest }) => session.written[digest]).flatMap((note) => [
      element("p", "muted", `On ${stretch(note)}:`), element("blockquote", "", session.written[note.digest].join("\n")),
    ]),
    unstored.length ? element("p", "muted", `Notes cover ${unstored.map(stretch).join(", ")}. `
      + `This page does not have their text, which the command below prints.${remedy}`) : "",
  ] : []);
}

function showExplain(session, index) {
  const call = session.kind === "thread" ? index + 1 : session.calls[index].step;
  const command = `context-budget explain checkpoints.db --thread ${session.quoted_name} --call ${call}`;
  const title = 'To see its text, give explain your checkpointer\'s file or URL. Add --find "some words" to learn why they were lost';
  fill(byId("call-explain"), ["conversation", "totals"].includes(session.kind) ? [] : toCopy(title, [command]));
}

function showCall(session, index, marked) {
  const { calls } = session;
  const call = calls[index];
  byId("call").max = calls.length - 1;
  byId("call").value = index;
  // A button that is really disabled would drop the keyboard's focus.
  byId("earlier").ariaDisabled = index === 0;
  byId("later").ariaDisabled = index === calls.length - 1;
  byId("call-title").textContent = `Call ${index + 1} of ${calls.length}`;
  byId("call-facts").textContent = [
    `${number(call.total)} tokens, ${call.reported ? "by the server's count" : "estimated"}`,
    call.budget && `${Math.round((100 * call.total) / call.budget)}% of the budget`,
    call.length && `${number(call.length)} items, ${number(call.reused)} of them in the stable prefix`,
    call.cause ? `${call.cause} broke the cache` : call.compacted && "compacted",
  ].filter(Boolean).join(" · ");
  fill(byId("call-compactions"), call.compactions.map((one) => element("li", "", describeCompaction(one))));

  const start = calls.findLastIndex(({ step }, at) => at <= index && step === 1);
  const compaction = calls.slice(Math.max(start, 0), index + 1).flatMap((one) => one.compactions).at(-1);
  const items = call.length === undefined ? null : itemsOf(session, index, compaction);
  const doubt = call.doubt ? `Unconfirmed: these items are rebuilt from the stored messages, but ${call.doubt}. ` : "";
  byId("call-fates").textContent = doubt + describeFates(session, items, compaction);
  fill(byId("call-forms"), Object.entries(MEANINGS).filter(([form]) => items?.some(({ fate }) => fate === form))
    .map(([form, meaning]) => element("li", "", `${form}: ${meaning}`)));
  showNotes(session, call);
  showExplain(session, index);
  const shown = items ?? CATEGORIES.map((name, category) =>
    ({ name, category, tokens: call.sizes[category], after: call.sizes[category] }));
  fill(byId("strip"), shown.filter(({ tokens }) => tokens).map((item) => {
    const piece = element("span", "");
    Object.assign(piece.style, { flexGrow: item.tokens, background: colour(item.category) });
    piece.title = `${item.name}: ${number(item.tokens)}`;
    return piece;
  }));
  const previousRows = new Set(sentItems(session, calls[index - 1]).map((item) => item.row));
  const rows = shown.map((item) => itemRow(session, index, item, previousRows));
  setRows(byId("items"), rows);
  const found = rows[shown.findIndex(({ name }) => name === marked)];
  if (found) {
    found.ariaCurrent = "true";
    byId("items").parentElement.scrollTop = found.offsetTop - 120;
  }
}
