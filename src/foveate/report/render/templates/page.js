// The links between sections, the copy buttons and the dialog.
const byId = (id) => document.getElementById(id);

// Text reaches the page only through append(), so it is never read as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function openDialog(...children) {
  const dialog = byId("dialog");
  dialog.replaceChildren(element("button", { className: "close" }, "Close"), ...children);
  dialog.onclick = (event) => {
    if (event.target.tagName !== "TEXTAREA") dialog.close();
  };
  dialog.showModal();
}

async function copy(button) {
  const text = button.dataset.copy;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // A page that is served over plain HTTP has no clipboard.
    const area = element("textarea", { value: text, readOnly: true });
    openDialog(element("p", {}, "Copy the selected text."), area);
    area.select();
    return;
  }
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), 1500);
}

for (const button of document.querySelectorAll("[data-copy]")) {
  button.onclick = () => copy(button);
}

// The URL's fragment holds the viewer's state, so these links scroll without changing it.
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = (event) => {
    event.preventDefault();
    const section = document.querySelector(link.hash);
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  };
}
