// The sample viewer. The URL's fragment is its only state: controls write to it, and everything is drawn from it.
// Each entry of the history also keeps the reader's place: how many cards were shown, and how far down the page was.
const { views, pool } = JSON.parse(byId("data").textContent);
const PAGE = 20;
const TONES = { fixed: "good", broken: "bad" };

function readState() {
  const given = new URLSearchParams(location.hash.slice(1));
  const name = given.get("view") ?? views[0].name;
  const view = views.find((each) => each.name === name) ?? { name, absent: true, counts: {}, cases: [] };
  const filter = Object.hasOwn(view.counts, given.get("filter")) ? given.get("filter") : "all";
  const [word, search, sample] = ["word", "search", "sample"].map((key) => given.get(key) ?? "");
  return { view, filter, word, search, sample };
}

function link(changes) {
  const state = readState();
  const values = { ...state, view: state.view.name, ...changes };
  const given = Object.entries(values).filter(([key, value]) => value && !(key === "filter" && value === "all"));
  return `#${new URLSearchParams(given)}`;
}

function rememberPlace() {
  const place = { cards: byId("cases").childElementCount, top: scrollY };
  history.replaceState({ ...history.state, place }, "");
}

// After a link, a reload, Back or Forward.
function arrive() {
  const place = history.state?.place;
  render(place?.cards);
  if (readState().sample) byId("viewer").scrollIntoView();
  else if (place) scrollTo(0, place.top);
  else if (location.hash.includes("=")) byId("viewer").scrollIntoView();
}

function choose(changes) {
  rememberPlace();
  history.pushState(null, "", link(changes));
  render();
}

// Typing makes one step in the history, however many letters it takes.
function type(key, text) {
  rememberPlace();
  const method = history.state?.typing === key ? "replaceState" : "pushState";
  history[method]({ typing: key }, "", link({ [key]: text }));
  render();
}

function unpackAnswer(number) {
  if (number === null) return null;
  const [pieces, score, remark, hallucinated, asides] = pool[number];
  return { pieces, score, remark, hallucinated, asides };
}

function unpackCase([question, theirs, ours, tags, panels, pictureRemark]) {
  const [id, text, options, rightAnswers] = pool[question];
  const answers = { theirs: unpackAnswer(theirs), ours: unpackAnswer(ours) };
  return { id, text, options, rightAnswers, ...answers, tags, panels, pictureRemark: pool[pictureRemark] };
}

function searchableText({ id, text, options, rightAnswers, theirs, ours }) {
  const answers = [theirs, ours].map((answer) => answer?.pieces.map(([piece]) => piece).join(""));
  return [id, text, options, rightAnswers, ...answers].join(" ").toLowerCase();
}

function matches(sample, state) {
  const query = state.search.trim().toLowerCase();
  if (state.sample.trim() && sample.id.trim() !== state.sample.trim()) return false;
  if (state.word && !sample.ours.hallucinated.includes(state.word)) return false;
  return !query || searchableText(sample).includes(query);
}

function aside([title, text]) {
  return element("details", { className: "note", open: text.length < 600 }, element("summary", {}, title), element("p", {}, text));
}

function answerBox(method, { pieces, score, remark, asides }) {
  const tone = { 1: "good", 0: "bad" }[score] ?? "warn";
  return element("div", {},
    element("b", {}, method),
    score !== null && element("span", { className: `tag ${tone}` }, `score ${+score.toFixed(2)}`),
    element("p", {}, ...pieces.map(([text, mark]) => (mark ? element("mark", { className: mark }, text) : text))),
    remark && element("p", { className: "note" }, remark),
    ...asides.map(aside));
}

function panel([title, src, width, height]) {
  const enlarge = () => openDialog(element("img", { src, alt: title }));
  return element("figure", {},
    element("figcaption", { className: "note" }, title),
    element("button", { title: "Enlarge", onclick: enlarge }, element("img", { src, alt: title, width, height })));
}

function card(sample, view) {
  const [theirMethod, ourMethod] = view.methods;
  const permalink = element("a", { className: "id", href: link({ sample: sample.id }) }, sample.id);
  permalink.onclick = rememberPlace;
  const badges = sample.tags.map((tag) => element("span", { className: `tag ${TONES[tag] ?? "warn"}` }, tag));
  return element("article", {},
    element("p", { className: "note" }, permalink, ...badges),
    element("p", {}, element("b", {}, sample.text), sample.options && ` ${sample.options}`),
    sample.rightAnswers && element("p", { className: "note" }, `Right answer: ${sample.rightAnswers}`),
    element("div", { className: "panels" }, ...sample.panels.map((number) => panel(pool[number]))),
    sample.pictureRemark && element("p", { className: "note" }, sample.pictureRemark),
    element("div", { className: "answers" },
      sample.theirs && answerBox(theirMethod, sample.theirs),
      answerBox(ourMethod, sample.ours)));
}

// Each object, with the number of answers in which the chosen method hallucinates it under any of its names.
function renderWords(samples, chosen, method) {
  const counts = new Map(chosen ? [[chosen, 0]] : []);
  for (const word of samples.flatMap((sample) => sample.ours.hallucinated)) {
    counts.set(word, (counts.get(word) ?? 0) + 1);
  }
  const commonestFirst = [...counts].sort((one, other) => other[1] - one[1]);
  const options = commonestFirst.map(([word, count]) => new Option(`${word} (${count})`, word));
  byId("word").replaceChildren(new Option(`Hallucinated by ${method}: any object`, ""), ...options);
  byId("word").value = chosen;
  byId("word").hidden = counts.size === 0;
}

function renderFilters({ view, filter }) {
  const buttons = Object.entries(view.counts).map(([name, count]) => element("button", {
    name,
    disabled: count === 0 && name !== filter,
    ariaPressed: String(name === filter),
    onclick() {
      choose({ filter: name });
      byId("filters").children[name].focus();
    },
  }, `${name} ${count}`));
  byId("filters").replaceChildren(...buttons);
}

function describeFilters({ filter, word, search, sample }) {
  const parts = [
    filter !== "all" && `the tag ${filter}`,
    word && `a hallucinated ${word}`,
    search && `the text “${search}”`,
    sample && `the id ${sample}`,
  ];
  return parts.filter(Boolean).join(" and ");
}

function render(cards = PAGE) {
  const state = readState();
  const { view, filter } = state;
  const held = view.cases.map(unpackCase).filter(({ tags }) => filter === "all" || tags.includes(filter));
  const found = held.filter((sample) => matches(sample, state));

  byId("view").value = view.name;
  byId("search").value = state.search;
  byId("sample").value = state.sample;
  renderWords(held, state.word, view.methods?.[1]);
  renderFilters(state);
  const capped = held.length < view.counts[filter] ? ` This page holds ${held.length} of the ${view.counts[filter]}.` : "";
  const filters = describeFilters(state);
  byId("shown").textContent = view.absent ? "" : `${found.length} found${filters && ` with ${filters}`}.${capped}`;
  byId("clear").hidden = !filters;
  byId("absent").hidden = !view.absent;
  byId("absent").textContent = `This page has no comparison “${view.name}”. Choose one from the list above.`;

  const cases = byId("cases");
  const show = (count) => {
    const from = cases.childElementCount;
    cases.append(...found.slice(from, from + count).map((sample) => card(sample, view)));
    byId("more").hidden = cases.childElementCount === found.length;
  };
  cases.replaceChildren();
  byId("more").onclick = () => {
    show(PAGE);
    rememberPlace();
  };
  show(Math.max(cards, PAGE));
}

if (views.length) {
  const title = ({ name, incomplete }) => (incomplete ? `${name} (${incomplete})` : name);
  byId("view").append(...views.map((view) => new Option(title(view), view.name)));
  byId("view").onchange = (event) => choose({ view: event.target.value });
  byId("word").onchange = (event) => choose({ word: event.target.value });
  byId("search").oninput = (event) => type("search", event.target.value);
  byId("sample").oninput = (event) => type("sample", event.target.value);
  byId("clear").onclick = () => {
    choose({ filter: "all", word: "", search: "", sample: "" });
    byId("search").focus();
  };

  history.scrollRestoration = "manual"; // the browser would scroll before the cards are there
  let pause;
  window.onscroll = () => {
    clearTimeout(pause);
    pause = setTimeout(rememberPlace, 200);
  };
  window.onbeforeunload = rememberPlace;
  window.onpopstate = arrive;
  window.onpageshow = arrive; // the plots have their sizes by now
  render();
}
