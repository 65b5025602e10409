// The button works once exactly two incidents are ticked.
(() => {
  const form = document.getElementById("compare");
  const update = () => {
    form.querySelector("button").disabled = form.querySelectorAll("input:checked").length !== 2;
  };
  form.addEventListener("change", update);
  addEventListener("pageshow", update);
})();
