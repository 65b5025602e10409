// The segment map is drawn in the HTML. This names what is under the pointer or the keyboard's cursor.
function explainSegments(section) {
  const map = section.querySelector(".segment-map");
  const segments = [...map.children];
  let current = -1;

  function select(index, pieces) {
    segments[current]?.classList.remove("current");
    current = clamp(index, 0, segments.length - 1);
    const segment = segments[current];
    segment.classList.add("current");
    const texts = (pieces ?? [...segment.querySelectorAll(".pin")].slice(0, 2)).map((piece) => piece.textContent);
    section.querySelector(".readout").textContent = `${[segment.getAttribute("aria-label"), ...texts].join(". ")}.`;
  }

  map.addEventListener("pointerover", ({ target }) => {
    if (target.matches("rect")) select(segments.indexOf(target.parentNode), [target]);
  });
  map.addEventListener("focus", () => current < 0 && select(0));
  onKeys(map, { ArrowLeft: () => select(current - 1), ArrowRight: () => select(current + 1) });
}

if (chartData.segments) explainSegments(document.getElementById("segments"));
