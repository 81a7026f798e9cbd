// Shown in place of any view that the service refused for want of a token.

import { reload } from "../address.js";
import { asJson, request } from "../api.js";
import { h, put } from "../dom.js";
import { attempt, field, heading, input } from "../widgets.js";

let signOut;

function setSignedIn(signedIn) {
  localStorage.signedIn = signedIn; // scripts cannot see the cookie itself
  signOut.hidden = !signedIn;
}

export function setUpSignOut(button, outlet) {
  signOut = button;
  setSignedIn(localStorage.signedIn === "true");
  const leave = async () => {
    await request("session", { method: "DELETE" });
    setSignedIn(false);
    reload();
  };
  button.addEventListener("click", () => attempt([button], outlet, leave, "You are still signed in."));
  addEventListener("hashchange", () => put(outlet));
}

export function signInView() {
  setSignedIn(false);
  const token = input("token", "", { type: "password", required: true });
  const [button, outlet] = [h("button.primary", "Sign in"), h("div")];
  const onsubmit = (event) => {
    event.preventDefault();
    attempt([button], outlet, async () => {
      await request("session", { method: "POST", ...asJson({ token: token.value.trim() }) }).catch((error) => {
        throw error.status === 401 ? new Error(error.message) : error; // or this form would be drawn anew, saying nothing
      });
      setSignedIn(true);
      reload();
    });
  };
  const hint = ["An operator makes one with ", h("code", "intarsia token create --role submit")];
  return h(
    "div.narrow",
    heading("Sign in", "This service needs a token."),
    h("form.card.stack", { onsubmit, oninput: () => put(outlet) }, field("Token", token, hint), outlet, h("div.actions", button)),
  );
}
