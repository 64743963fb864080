import { createHash, randomUUID } from "node:crypto";
import { open, rename, rm, stat } from "node:fs/promises";

const CHUNK_BYTES = 2 ** 20;

/** Pieces that suit a gRPC message. Node also hashes and reads at most 2 GiB in one call. */
export function* chunks(data: Uint8Array): Generator<Uint8Array> {
  for (let at = 0; at < data.length; at += CHUNK_BYTES) yield data.subarray(at, at + CHUNK_BYTES);
}

export function sha256(data: Uint8Array): string {
  const hash = createHash("sha256");
  for (const chunk of chunks(data)) hash.update(chunk);
  return hash.digest("hex");
}

/** Reads a regular file. `checkSize` may throw before anything is allocated. */
export async function readWhole(
  path: string,
  checkSize?: (size: number) => void,
): Promise<Uint8Array> {
  const status = await stat(path);
  if (!status.isFile()) throw new Error("it is not a regular file");
  checkSize?.(status.size);
  const data = new Uint8Array(status.size);
  const file = await open(path);
  try {
    for (let at = 0; at < data.length;) {
      const { bytesRead } = await file.read(data, at, Math.min(data.length - at, 2 ** 30));
      if (bytesRead === 0) throw new Error("it changed while it was read");
      at += bytesRead;
    }
  } finally {
    await file.close();
  }
  return data;
}

/** A failure leaves an earlier file whole. */
export async function writeAtomically(path: string, data: Uint8Array): Promise<void> {
  const draft = `${path}.${randomUUID()}.tmp`;
  const file = await open(draft, "wx");
  try {
    await file.writeFile(data);
    await file.sync();
    await file.close();
    await rename(draft, path);
  } catch (error) {
    await file.close();
    await rm(draft, { force: true });
    throw error;
  }
}
