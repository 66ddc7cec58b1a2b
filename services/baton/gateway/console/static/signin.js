// Asking for a key, once the gateway has said that it needs one.

import { key } from "./api.js";
import { fill, h } from "./dom.js";
import { complaints, field, heading } from "./widgets.js";

export function signIn(view, refusal, carryOn) {
  const complaint = complaints();
  if (key.get()) fill(complaint, `That key was refused: ${refusal.message}`);
  key.forget();
  // A header can carry nothing but these characters.
  const secret = h("input", { type: "password", required: true, pattern: "[ -~]+" });
  const onsubmit = (event) => {
    event.preventDefault();
    key.set(secret.value.trim());
    carryOn();
  };
  const hint = ["Make one with ", h("code", "baton keys create"), ". It stays in this tab."];
  const controls = [field("API key", secret, hint), complaint, h("button.primary", "Sign in")];
  fill(view, h("form.card.narrow", { onsubmit }, heading("Sign in"), controls));
  secret.focus();
}
