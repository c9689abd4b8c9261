"use strict";
// A sweep's page shows the one section that matches its metric, setting and team menus.

const menus = [...document.querySelectorAll("select")];
const sections = [...document.querySelectorAll("section")];

function showSelection() {
  for (const section of sections) {
    section.hidden = menus.some((menu) => section.dataset[menu.name] !== menu.value);
  }
  document.getElementById("no-data").hidden = sections.some((section) => !section.hidden);
  history.replaceState(Object.fromEntries(menus.map((menu) => [menu.name, menu.value])), "");
}

// A browser fires no event when it restores a menu after Back or a reload. So autocomplete is off,
// and the history entry stores the selection.
function restoreSelection() {
  for (const menu of menus) {
    const savedValue = history.state?.[menu.name];
    if ([...menu.options].some((option) => option.value === savedValue)) {
      menu.value = savedValue;
    }
  }
}

document.onchange = showSelection;
window.onhashchange = showSelection;
restoreSelection();
showSelection();
