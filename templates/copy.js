for (const button of document.querySelectorAll("button.copy")) {
  button.addEventListener("click", () => {
    // The newer clipboard interface is missing on a page that is served over plain HTTP.
    getSelection().selectAllChildren(button.nextElementSibling);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  });
}
