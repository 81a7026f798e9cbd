// Light and dark, and the colour of each backend.

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const BUILT_IN = { c: 1, cupy: 1, onnxruntime: 2, openvino: 3, cublas: 4, cudnn: 5 };

export function backendColour(name) {
  const slot = Object.hasOwn(BUILT_IN, name) ? BUILT_IN[name] : 6 + ([...name].reduce((a, c) => a + c.codePointAt(0), 0) % 2);
  return `var(--series-${slot})`;
}

/** For Plotly, which does not understand variables. */
export function resolved(colour) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = colour;
  const value = getComputedStyle(probe).color;
  probe.remove();
  return value;
}

export function setUpTheme(button) {
  const isDark = () => (localStorage.theme ?? (systemIsDark.matches ? "dark" : "light")) === "dark";
  const apply = () => {
    document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
    button.textContent = isDark() ? "Light theme" : "Dark theme";
    dispatchEvent(new Event("themechange"));
  };
  button.addEventListener("click", () => {
    localStorage.theme = isDark() ? "light" : "dark";
    apply();
  });
  systemIsDark.addEventListener("change", apply);
  apply();
}
