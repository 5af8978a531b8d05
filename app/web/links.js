// Follows the app's own links without loading it anew: Streamlit reruns when the history changes.
if (!window.gpuledgerLinks) {
  window.gpuledgerLinks = true;
  // A login ends on the overview, whichever link the visitor came for.
  const wanted = sessionStorage.getItem("gpuledgerWanted");
  sessionStorage.removeItem("gpuledgerWanted");
  if (wanted && wanted !== location.href) {
    history.replaceState({}, "", wanted);
    window.dispatchEvent(new PopStateEvent("popstate"));
  }
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-go]");
    if (!link || event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    history.pushState({}, "", link.href);
    window.dispatchEvent(new PopStateEvent("popstate"));
    if (link.dataset.go === "top") document.querySelector('[data-testid="stMain"]')?.scrollTo(0, 0);
  });
}
