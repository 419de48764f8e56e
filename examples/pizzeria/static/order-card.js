// One order's card. What customers type reaches the page through textContent alone.

import { post } from "./api.js";
import { drawPizza } from "./pizza.js";

export const STEPS = ["dough", "rise", "sauce", "toppings", "bake", "quality", "package", "deliver"];
const DOING = {
  received: "Received", dough: "Kneading", rise: "Rising", sauce: "Saucing", toppings: "Topping",
  bake: "Baking", quality: "Checking", package: "Boxing", deliver: "On its way",
};
const OUTCOMES = {
  compensating: "Undoing", delivered: "Delivered", cancelled: "Cancelled", failed: "Failed",
};

export function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

export function createCard(id) {
  const card = document.querySelector("#order-card").content.firstElementChild.cloneNode(true);
  const path = `/orders/${encodeURIComponent(id)}`;
  const send = (action, body = {}) => post(`${path}/${action}`, body, card.querySelector(".error"));
  Object.assign(card.querySelector(".id"), { textContent: id, href: path });
  card.querySelector(".steps").append(...STEPS.map((step) => element("li", "", step)));
  card.querySelector(".rush").onclick = () => send("rush");
  card.querySelector(".cancel").onclick = () => send("cancel");
  const form = card.querySelector("form");
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (await send("toppings", { topping: form.elements.topping.value })) form.reset();
  };
  return card;
}

export function updateCard(card, status) {
  const { order, state, step } = status;
  const part = (selector) => card.querySelector(selector);
  const current = state === "delivered" ? STEPS.length : STEPS.indexOf(step);

  if (card.dataset.step !== step || card.dataset.state !== state) {
    part(".plate").replaceChildren(drawPizza(order.toppings, STEPS.slice(0, Math.max(current, 0))));
  }
  Object.assign(card.dataset, { state, step });
  part("h3").textContent = order.customer;
  part(".summary").textContent = `${order.size} · ${order.toppings.join(", ") || "just cheese"}`;
  part(".state").textContent = OUTCOMES[state] ?? DOING[step];
  part(".rushed").hidden = !status.rushed;
  [...part(".steps").children].forEach((item, index) => {
    item.classList.toggle("done", index < current);
    item.ariaCurrent = index === current ? "step" : null;
  });
  part(".actions").hidden = state !== "active";
  part(".rush").disabled = status.rushed;
  for (const control of part("form").elements) control.disabled = !status.takes_toppings;
  appendLog(part(".log"), status);
}

function appendLog(log, status) {
  // Follow the newest line, unless the visitor is reading further up.
  const following = !log.matches(":hover, :focus");
  for (const { time, tone, text } of status.log.slice(log.children.length)) {
    const row = element("p", tone);
    const seconds = Math.max(time - status.placed_at, 0).toFixed(1);
    row.append(element("span", "time", `${seconds}s`), element("span", "text", text));
    log.append(row);
    if (following) log.scrollTop = log.scrollHeight;
  }
}
