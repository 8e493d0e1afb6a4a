// Runs the model, off the page's thread. Scaling, decoding and suppression are all in its graph.

import * as ort from "./ort.js";

const MOST_PIXELS = 120e6;
/** Phones refuse large canvases, so a photo is read in bands of this many pixels. */
const BAND = 4e6;

const here = (name) => new URL(name, import.meta.url).href;
ort.env.wasm.wasmPaths = { mjs: here("ort-wasm.js"), wasm: here("ort.wasm") };

let session, pixels, context;

/** A file or a frame as upright RGBA, on white where it is transparent. */
async function read(picture) {
  const unreadable = () => Promise.reject(new Error("This browser cannot read it as a picture."));
  const asStored = { colorSpaceConversion: "none" }; // Python applies no colour profile either
  const bitmap = picture instanceof Blob ? await createImageBitmap(picture, asStored).catch(unreadable) : picture;
  const { width, height } = bitmap;
  try {
    if (width * height > MOST_PIXELS) throw new Error(`It is over the limit of ${MOST_PIXELS / 1e6} megapixels.`);
    const [bytes, rows] = [new Uint8Array(width * height * 4), Math.min(height, Math.ceil(BAND / width))];
    context ??= new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    Object.assign(context.canvas, { width, height: rows });
    context.fillStyle = "white";
    for (let top = 0; top < height; top += rows) {
      context.fillRect(0, 0, width, rows);
      context.drawImage(bitmap, 0, -top);
      bytes.set(context.getImageData(0, 0, width, Math.min(rows, height - top)).data, top * width * 4);
    }
    return new ort.Tensor("uint8", bytes, [height, width, 4]);
  } finally {
    bitmap.close();
  }
}

/** With no picture, it looks at the last one again. */
async function answer({ start, picture, threshold }) {
  if (start) {
    session = await ort.InferenceSession.create(here("model.onnx"), { logSeverityLevel: 3 });
    return {};
  }
  if (picture) pixels = await read(picture);
  const outputs = await session.run({ pixels, threshold: new ort.Tensor("float32", [threshold], []) });
  const columns = Object.entries(outputs).map(([name, tensor]) => [name, tensor.data]);
  return { height: pixels.dims[0], width: pixels.dims[1], ...Object.fromEntries(columns) };
}

onmessage = ({ data }) => answer(data).then(postMessage, (error) => postMessage({ error: error?.message ?? String(error) }));
