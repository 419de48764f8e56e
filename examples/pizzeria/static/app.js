import { post } from "./api.js";
import { STEPS, createCard, element, updateCard } from "./order-card.js";
import { MENU, drawPizza, drawTopping } from "./pizza.js";

const REFRESH_MILLISECONDS = 300;
const OUTAGES = {
  server: "The server is down. Every order is safe in its database, and resumes in a moment.",
  worker: "The worker is down. The server keeps the orders, timers and signals for the next one.",
};

const find = (selector) => document.querySelector(selector);
const form = find("#order-form");
const cards = new Map();

function readOrder() {
  const fields = new FormData(form);
  const [customer, size] = [fields.get("customer"), fields.get("size")];
  return { customer, size, toppings: fields.getAll("topping") };
}

function showPreview() {
  const { size, toppings } = readOrder();
  find("#preview").dataset.size = size;
  find("#preview").replaceChildren(drawPizza(toppings, STEPS.slice(0, STEPS.indexOf("package"))));
}

function buildMenu() {
  for (const name of MENU.keys()) {
    const checked = name === "pepperoni" || name === "basil";
    const label = element("label", "");
    const box = Object.assign(element("input", ""), { type: "checkbox", name: "topping", checked });
    box.value = name;
    label.append(box, drawTopping(name), name);
    find("#menu").append(label);
    find("#topping-names").append(new Option(name));
  }
}

function showOrders(orders) {
  const list = find("#orders");
  for (const [id, card] of cards) {
    if (!orders.some((status) => status.id === id)) {
      card.remove();
      cards.delete(id);
    }
  }
  orders.forEach((status, index) => {
    if (!cards.has(status.id)) {
      cards.set(status.id, createCard(status.id));
      list.insertBefore(cards.get(status.id), list.children[index] ?? null);
    }
    updateCard(cards.get(status.id), status);
  });
  find("#empty").hidden = orders.length > 0;
  find("#count").textContent = orders.filter((status) => status.state === "active").length;
}

function showProcesses(processes) {
  for (const { name, state, pid, restarts } of processes) {
    const machine = find(`#${name}`);
    const history = restarts ? `, restarted ${restarts}×` : "";
    machine.dataset.state = state;
    machine.querySelector(".detail").textContent = state === "up" ? `pid ${pid}${history}` : state;
    machine.querySelector("button").disabled = state !== "up";
  }
  showNotice(OUTAGES[processes.find(({ state }) => state !== "up")?.name] ?? "");
}

function showNotice(text) {
  // Screen readers announce every assignment, changed or not.
  if (find("#notice").textContent !== text) find("#notice").textContent = text;
}

async function refresh() {
  const shop = await fetch("/shop").then((response) => response.json()).catch(() => null);
  setTimeout(refresh, REFRESH_MILLISECONDS);
  if (shop) {
    showOrders(shop.orders);
    showProcesses(shop.processes);
  } else {
    showNotice("The pizzeria is closed. Open it again and the orders carry on.");
  }
}

buildMenu();
showPreview();
form.onchange = showPreview;
form.onsubmit = async (event) => {
  event.preventDefault();
  const button = form.querySelector("button");
  button.disabled = true;
  if (await post("/orders", readOrder(), form.querySelector(".error"))) {
    // On a phone the orders are below the form, out of sight.
    if (find(".orders").offsetTop > form.offsetTop) find(".orders").scrollIntoView();
  }
  button.disabled = false;
};
for (const button of document.querySelectorAll("[data-restart]")) {
  button.onclick = () => post(`/restart/${button.dataset.restart}`, {}, find("#notice"));
}
refresh();
