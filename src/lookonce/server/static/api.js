// Requests to the server. A failure throws an ApiError whose message can be shown as it is.

export class ApiError extends Error {
  /** `status` is 0 if the server did not answer. `details` is its whole reply. */
  constructor(message, status, details = {}) {
    super(message);
    Object.assign(this, { status, details });
  }
}

/** Fires "away" when the server stops answering, and "back" when it answers again. */
export const server = new EventTarget();
let away = false;

/** Resolves once the server answers. */
export async function answering() {
  const answers = () => fetch("/about").then(() => true, () => false);
  if (away) return new Promise((resolve) => server.addEventListener("back", resolve, { once: true }));
  if (await answers()) return;
  if (away) return answering();
  away = true;
  server.dispatchEvent(new Event("away"));
  do await new Promise((resolve) => setTimeout(resolve, 1000));
  while (!(await answers()));
  away = false;
  server.dispatchEvent(new Event("back"));
}

/** Gives the Response. A Blob is sent as it is, and any other body as JSON. `options` are those of fetch. */
export async function request(method, path, body, options = {}) {
  const raw = body === undefined || body instanceof Blob;
  const headers = { ...(raw ? {} : { "content-type": "application/json" }), ...options.headers };
  const sent = fetch(path, { ...options, method, headers, body: raw ? body : JSON.stringify(body) });
  const response = await sent.catch((error) => (error.name === "AbortError" ? Promise.reject(error) : null));
  if (!response || response.status === 503) { // which it says as it stops
    answering();
    throw new ApiError("The server did not answer.", 0);
  }
  if (response.ok) return response;
  const details = await response.json().catch(() => ({}));
  throw new ApiError(details.error ?? `The server failed (${response.status}).`, response.status, details);
}

const json = (method) => async (path, body, options) => {
  const response = await request(method, path, body, options);
  return response.status === 204 ? null : response.json();
};
export const get = (path, options) => json("GET")(path, undefined, options);
export const [post, put, del] = ["POST", "PUT", "DELETE"].map(json);

/** A GET that waits for a server that is away. */
export async function getPatiently(path, options) {
  try {
    return await get(path, options);
  } catch (error) {
    if (error.status !== 0) throw error;
    await new Promise((resolve) => setTimeout(resolve, 1000));
    await answering();
    return getPatiently(path, options);
  }
}
