// The sample viewer. The URL's fragment is its only state: controls write to it, and everything is drawn from it.
const { views, pool } = JSON.parse(byId("data").textContent);
const PAGE = 20;
const TONES = { fixed: "good", broken: "bad" };

function readState() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = views.find(({ name }) => name === given.get("view")) ?? views[0];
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

function choose(changes) {
  history.pushState(null, "", link(changes));
  render();
}

// Typing makes one step in the history, however many letters it takes.
function type(key, text) {
  const method = history.state?.typing === key ? "replaceState" : "pushState";
  history[method]({ typing: key }, "", link({ [key]: text }));
  render();
}

function unpackAnswer(number) {
  if (number === null) return null;
  const [pieces, score, remark, hallucinated] = pool[number];
  return { pieces, score, remark, hallucinated };
}

function unpackCase([question, theirs, ours, tags, panels]) {
  const [id, text, options, rightAnswers] = pool[question];
  return { id, text, options, rightAnswers, theirs: unpackAnswer(theirs), ours: unpackAnswer(ours), tags, panels };
}

function hallucinatedWords({ theirs, ours }) {
  return new Set([...(theirs?.hallucinated ?? []), ...ours.hallucinated]);
}

function searchableText({ id, text, options, rightAnswers, theirs, ours }) {
  const answers = [theirs, ours].map((answer) => answer?.pieces.map(([piece]) => piece).join(""));
  return [id, text, options, rightAnswers, ...answers].join(" ").toLowerCase();
}

function matches(sample, state) {
  const query = state.search.trim().toLowerCase();
  if (state.sample.trim() && sample.id.trim() !== state.sample.trim()) return false;
  if (state.word && !hallucinatedWords(sample).has(state.word)) return false;
  return !query || searchableText(sample).includes(query);
}

function answerBox(method, { pieces, score, remark }) {
  const tone = { 1: "good", 0: "bad" }[score] ?? "warn";
  return element("div", {},
    element("b", {}, method),
    score !== null && element("span", { className: `tag ${tone}` }, `score ${+score.toFixed(2)}`),
    element("p", {}, ...pieces.map(([text, mark]) => (mark ? element("mark", { className: mark }, text) : text))),
    remark && element("p", { className: "note" }, remark));
}

function panel([title, src]) {
  const enlarge = () => openDialog(element("img", { src, alt: title }));
  return element("figure", {},
    element("figcaption", { className: "note" }, title),
    element("button", { title: "Enlarge", onclick: enlarge }, element("img", { src, alt: title })));
}

function card(sample, view) {
  const [theirMethod, ourMethod] = view.methods;
  const permalink = element("a", { className: "id", href: link({ sample: sample.id }) }, sample.id);
  const badges = sample.tags.map((tag) => element("span", { className: `tag ${TONES[tag] ?? "warn"}` }, tag));
  return element("article", {},
    element("p", { className: "note" }, permalink, ...badges),
    element("p", {}, element("b", {}, sample.text), sample.options && ` ${sample.options}`),
    sample.rightAnswers && element("p", { className: "note" }, `Right answer: ${sample.rightAnswers}`),
    element("div", { className: "panels" }, ...sample.panels.map((number) => panel(pool[number]))),
    element("div", { className: "answers" },
      sample.theirs && answerBox(theirMethod, sample.theirs),
      answerBox(ourMethod, sample.ours)));
}

function renderWords(samples, chosen) {
  const counts = new Map(chosen ? [[chosen, 0]] : []);
  for (const word of samples.flatMap((sample) => [...hallucinatedWords(sample)])) {
    counts.set(word, (counts.get(word) ?? 0) + 1);
  }
  const commonestFirst = [...counts].sort((one, other) => other[1] - one[1]);
  const options = commonestFirst.map(([word, count]) => new Option(`${word} (${count})`, word));
  byId("word").replaceChildren(new Option("Hallucinated word: any", ""), ...options);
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

function render() {
  const state = readState();
  const { view, filter } = state;
  const held = view.cases.map(unpackCase).filter(({ tags }) => filter === "all" || tags.includes(filter));
  const found = held.filter((sample) => matches(sample, state));

  byId("view").value = view.name;
  byId("search").value = state.search;
  byId("sample").value = state.sample;
  renderWords(held, state.word);
  renderFilters(state);
  const capped = held.length < view.counts[filter] ? ` This page holds ${held.length} of the ${view.counts[filter]}.` : "";
  byId("shown").textContent = `${found.length} found.${capped}`;

  const cases = byId("cases");
  const showMore = () => {
    const from = cases.childElementCount;
    cases.append(...found.slice(from, from + PAGE).map((sample) => card(sample, view)));
    byId("more").hidden = cases.childElementCount === found.length;
  };
  cases.replaceChildren();
  byId("more").onclick = showMore;
  showMore();
}

if (views.length) {
  const title = ({ name, incomplete }) => (incomplete ? `${name} (${incomplete})` : name);
  byId("view").append(...views.map((view) => new Option(title(view), view.name)));
  byId("view").onchange = (event) => choose({ view: event.target.value });
  byId("word").onchange = (event) => choose({ word: event.target.value });
  byId("search").oninput = (event) => type("search", event.target.value);
  byId("sample").oninput = (event) => type("sample", event.target.value);
  window.onhashchange = render;
  window.onpageshow = render;
  render();
  if (location.hash.includes("view=")) byId("samples").scrollIntoView();
}
