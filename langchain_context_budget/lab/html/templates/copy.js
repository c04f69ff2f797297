"use strict";
// A block of code in a `.copy` box gets a button that puts it on the clipboard.
function withCopyButton(box) {
  const code = box.querySelector("pre");
  const button = Object.assign(document.createElement("button"), { textContent: "Copy", ariaLive: "polite" });
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no access to the clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  box.append(button);
  return box;
}

document.querySelectorAll(".copy").forEach(withCopyButton);
