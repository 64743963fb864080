import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { type Code, ConnectError } from "@connectrpc/connect";

/** What this package throws. */
export class MaptoolsError extends Error {
  override name = "MaptoolsError";

  /** @param field The option or the field of the Mapping that is at fault, or "". */
  constructor(
    message: string,
    readonly field = "",
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** A call or a job that failed. */
export class ServiceError extends MaptoolsError {
  override name = "ServiceError";
  readonly code: Code;
  /** One of those that service.proto lists, or "" if the failure was not the server's. */
  readonly reason: string;

  /** @param cause What a call threw, such as one on `Client.rpc`. */
  constructor(cause: unknown) {
    const { code, rawMessage, details } = ConnectError.from(cause);
    const { reason, field } = errorInfo(details);
    super(rawMessage, field, { cause });
    this.code = code;
    this.reason = reason;
  }
}

/** Runs `action`, and puts `context` before the message of whatever it throws. */
export async function explaining<T>(context: string, action: () => Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (cause) {
    const field = cause instanceof MaptoolsError ? cause.field : "";
    const message = cause instanceof Error ? cause.message : String(cause);
    throw new MaptoolsError(`${context}: ${message}`, field, { cause });
  }
}

// google.rpc.ErrorInfo is not among our schemas: field 1 is the reason, and 3 a map of strings.
function errorInfo(details: ConnectError["details"]): { reason: string; field: string } {
  const info = { reason: "", field: "" };
  const text = new TextDecoder();
  for (const detail of details) {
    if (!("type" in detail) || detail.type !== "google.rpc.ErrorInfo") continue;
    for (const [number, bytes] of delimitedFields(detail.value)) {
      if (number === 1) info.reason = text.decode(bytes);
      if (number !== 3) continue;
      const entry = new Map(delimitedFields(bytes));
      if (text.decode(entry.get(1)) === "field") info.field = text.decode(entry.get(2));
    }
  }
  return info;
}

function* delimitedFields(message: Uint8Array): Generator<[number, Uint8Array]> {
  const reader = new BinaryReader(message);
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (type === WireType.LengthDelimited) yield [number, reader.bytes()];
    else reader.skip(type, number);
  }
}
