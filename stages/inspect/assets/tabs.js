// The URL fragment selects the visible tab. Each tab is initialized when it is first opened.

const pendingInitializers = new Map([
  ["map", initMapTab],
  ["photos", initGalleryTab],
  ["pairs", initPairsTab],
  ["videos", initVideosTab],
  ["evaluations", initEvaluationsTab],
  ["training", initTrainingTab],
]);

function openTab() {
  const sections = [...document.querySelectorAll("[data-tab]")];
  const { tab } = (sections.find((section) => `#${section.dataset.tab}` === location.hash) ?? sections[0]).dataset;
  for (const section of sections) section.hidden = section.dataset.tab !== tab;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = String(link.hash === `#${tab}`);
  for (const video of document.querySelectorAll("video")) video.pause();
  scrollTo(0, 0);
  pendingInitializers.get(tab)?.();
  pendingInitializers.delete(tab);
}

addEventListener("hashchange", openTab);
openTab();
