// Sends dropped, chosen or pasted evidence, shows its progress, and opens the report.
(() => {
  const API = "/api/v1/incidents";
  const AT_ONCE = 3; // Browsers open six connections to a host, and the polls need some.
  const POLL_MS = 400;
  const byId = (id) => document.getElementById(id);

  function addRow(file) {
    const row = byId("transfer").content.firstElementChild.cloneNode(true);
    const [name, bar, state] = row.children;
    name.textContent = file.name;
    byId("transfers").append(row);
    byId("transfers").hidden = false;
    return { file, row, bar, state };
  }

  // Unlike fetch, XMLHttpRequest tells how much has been sent.
  function send({ file, bar, state }) {
    return new Promise((resolve, reject) => {
      const request = new XMLHttpRequest();
      request.open("POST", API);
      request.responseType = "json";
      request.upload.onprogress = (event) => {
        bar.value = event.loaded / event.total;
        state.textContent = `Uploading, ${Math.floor(100 * bar.value)}%`;
      };
      request.onload = () =>
        request.status < 300 && request.response
          ? resolve(request.response.id)
          : reject(new Error(request.response?.detail ?? `The server answered ${request.status}`));
      request.onerror = () => reject(new Error("It could not be sent. Is it a folder, or is the server away?"));
      const form = new FormData();
      form.append("file", file);
      request.send(form);
    });
  }

  async function diagnosisOf(id) {
    for (;;) {
      // The file is stored, so a server that is away for a moment is only a reason to wait.
      const response = await fetch(`${API}/${id}`).catch(() => null);
      if (response && response.status < 500) {
        const incident = await response.json();
        if (incident.status === "done") return incident.diagnosis;
        if (incident.status !== "pending") throw new Error(incident.error ?? incident.detail);
      }
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }

  async function follow(transfer) {
    const { row, bar, state } = transfer;
    try {
      const id = await send(transfer);
      bar.removeAttribute("value");
      state.textContent = "Diagnosing";
      const { headline } = await diagnosisOf(id);
      const link = Object.assign(document.createElement("a"), { href: `/incidents/${id}`, textContent: headline });
      bar.value = 1;
      state.replaceChildren(link);
      transfer.report = link.href;
    } catch (error) {
      row.classList.add("failed");
      state.textContent = error.message;
    }
  }

  let unfinished = 0;

  async function upload(files) {
    const transfers = [...files].map(addRow);
    const queue = transfers.values();
    const work = async () => {
      for (const transfer of queue) await follow(transfer);
    };
    unfinished += 1;
    await Promise.all(Array.from({ length: AT_ONCE }, work));
    unfinished -= 1;
    // Leaving the page would cut off any other upload.
    if (!unfinished && transfers.length === 1 && transfers[0].report) location.assign(transfers[0].report);
  }

  byId("files").addEventListener("change", ({ target }) => {
    upload(target.files);
    target.value = "";
  });
  byId("paste").addEventListener("submit", (event) => {
    event.preventDefault();
    upload([new File([byId("text").value], "pasted.txt")]);
  });
  // The whole page takes a drop, since a near miss would make the browser open the file instead.
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      byId("drop").classList.toggle("over", type === "dragover");
      if (type === "drop") upload(event.dataTransfer.files);
    });
  }
})();
