// The sample viewer. Text reaches the page only through append(), so it is never read as HTML.
const { views, pool } = JSON.parse(document.getElementById("data").textContent);
const [view, search, filters, shown, cases, more] =
  ["view", "search", "filters", "shown", "cases", "more"].map((id) => document.getElementById(id));
const PAGE = 20;
const TONES = { fixed: "good", broken: "bad" };
let filter = "all";
let matching = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function answer(name, [pieces, score, remark]) {
  const tone = score === 1 ? "good" : score === 0 ? "bad" : "warn";
  return element("div", {},
    element("b", {}, name),
    score !== null && element("span", { className: `tag ${tone}` }, `score ${+score.toFixed(2)}`),
    element("p", {}, ...pieces.map(([text, mark]) => (mark ? element("mark", { className: mark }, text) : text))),
    remark && element("p", { className: "note" }, remark));
}

function panel([title, src]) {
  return element("figure", {}, element("figcaption", { className: "note" }, title), element("img", { src, alt: title }));
}

function card([sample, theirs, ours, tags, panels]) {
  const [id, question, options, references] = pool[sample];
  const { names } = views[view.value];
  const badges = tags.map((tag) => element("span", { className: `tag ${TONES[tag] ?? "warn"}` }, tag));
  return element("article", {},
    element("p", { className: "note" }, id, ...badges),
    element("p", {}, element("b", {}, question), options && ` ${options}`),
    references && element("p", { className: "note" }, `Reference: ${references}`),
    element("div", { className: "panels" }, ...panels.map((number) => panel(pool[number]))),
    element("div", { className: "answers" },
      theirs !== null && answer(names[0], pool[theirs]),
      answer(names[1], pool[ours])));
}

function words([sample, ...answers]) {
  const said = answers.slice(0, 2).map((number) => pool[number]?.[0].map(([text]) => text).join(""));
  return [...pool[sample], ...said].join(" ").toLowerCase();
}

function showMore() {
  const from = cases.childElementCount;
  cases.append(...matching.slice(from, from + PAGE).map(card));
  more.hidden = cases.childElementCount === matching.length;
}

function refresh() {
  const { counts, cases: all } = views[view.value];
  if (!counts[filter]) filter = "all";
  filters.replaceChildren(...Object.entries(counts).map(([name, count]) => element("button", {
    name,
    disabled: !count,
    ariaPressed: String(name === filter),
    onclick() {
      filter = name;
      refresh();
      filters.children[name].focus();
    },
  }, `${name} ${count}`)));
  const embedded = all.filter((each) => filter === "all" || each[3].includes(filter));
  const query = search.value.trim().toLowerCase();
  matching = query ? embedded.filter((each) => words(each).includes(query)) : embedded;
  const capped = embedded.length < counts[filter] ? ` This page holds ${embedded.length} of the ${counts[filter]}.` : "";
  shown.textContent = `${matching.length} found.${capped}`;
  cases.replaceChildren();
  showMore();
}

view.append(...views.map(({ title }, number) => new Option(title, number)));
view.onchange = search.oninput = refresh;
more.onclick = showMore;
if (views.length) refresh();
