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
  // A link's #fragment names a table, or the tabs, which may be yet to be drawn.
  let looking;
  const scrollToTable = (key) => {
    looking = setInterval(() => {
      const wanted = key === "tabs" ? "nav.tabs" : `[data-table="${key}"]`;
      const table = document.querySelector(`[data-test-script-state="notRunning"] ${wanted}`);
      if (!table) return;
      clearInterval(looking);
      table.scrollIntoView({ behavior: "smooth" });
    }, 150);
  };
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-go]");
    if (!link || event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    const address = link.href.split("#")[0];
    if (address !== location.href) {
      history.pushState({}, "", address);
      window.dispatchEvent(new PopStateEvent("popstate"));
    }
    clearInterval(looking);
    if (link.hash) scrollToTable(link.hash.slice(1));
    else if (link.dataset.go === "top") document.querySelector('[data-testid="stMain"]')?.scrollTo(0, 0);
  });
}
