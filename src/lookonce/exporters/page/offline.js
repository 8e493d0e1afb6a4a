// The service worker, which keeps one whole export on the device. VERSION and FILES are written above by the export.

const HOME = registration.scope;
const CACHE = `lookonce ${HOME} ${VERSION}`;
/** A static host sets none of these. The policy thus binds the workers too, and the other two allow threads. */
const HEADERS = {
  "content-security-policy":
    "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; img-src 'self' blob:; base-uri 'none'; form-action 'none'",
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-embedder-policy": "require-corp",
};
/** Hosts rewrite pages and scripts. These they leave alone, and they must be this export's even during an upload. */
const EXACT = /\.(onnx|wasm)$|^model\.json$/;

async function keep() {
  const [cache, pages] = await Promise.all([caches.open(CACHE), clients.matchAll({ includeUncontrolled: true })]);
  const total = Object.values(FILES).reduce((sum, [, bytes]) => sum + bytes, 0);
  let arrived = 0;

  async function keepOne([name, [integrity]]) {
    const response = await fetch(`${name}?${encodeURIComponent(integrity)}`, { cache: "no-cache" });
    if (!response.ok) throw new Error(`${name} is missing`);
    const pieces = [];
    for (let reader = response.body.getReader(), piece; (piece = (await reader.read()).value); ) {
      pieces.push(piece);
      arrived += piece.length;
      for (const page of pages) if (page.url.startsWith(HOME)) page.postMessage(arrived / total);
    }
    const body = new Blob(pieces, { type: name.endsWith(".wasm") ? "application/wasm" : response.headers.get("content-type") });
    if (EXACT.test(name)) {
      const sum = new Uint8Array(await crypto.subtle.digest("SHA-256", await body.arrayBuffer()));
      if (`sha256-${btoa(String.fromCharCode(...sum))}` !== integrity) throw new Error(`${name} is another export's`);
    }
    await cache.put(name, new Response(body, { headers: HEADERS }));
  }

  await Promise.all(Object.entries(FILES).map(keepOne));
  await skipWaiting();
}

async function takeOver() {
  const earlier = (await caches.keys()).filter((name) => name.startsWith(`lookonce ${HOME} `) && name !== CACHE);
  await Promise.all(earlier.map((name) => caches.delete(name)));
  await clients.claim();
}

addEventListener("install", (event) => event.waitUntil(keep()));
addEventListener("activate", (event) => event.waitUntil(takeOver()));
addEventListener("fetch", (event) => {
  const [address] = event.request.url.split(/[?#]/);
  const name = address.slice(HOME.length) || "index.html";
  if (!address.startsWith(HOME) || !Object.hasOwn(FILES, name)) return; // another page of the same host
  event.respondWith(caches.match(name, { cacheName: CACHE }).then((kept) => kept ?? fetch(event.request)));
});
