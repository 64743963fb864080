import { realpath } from "node:fs/promises";
import { dirname, join } from "node:path";
import { fromBinary, toBinary } from "@bufbuild/protobuf";
import { type Mapping, MappingSchema } from "../gen/maptools/v1/mapping_pb.js";
import { DataType, type ModelParams, type Param } from "../gen/maptools/v1/tensor_pb.js";
import { readWhole, sha256, writeAtomically } from "./bytes.js";
import { explaining, MaptoolsError } from "./errors.js";

const FORMAT_MAJOR = 1;
const MAX_MESSAGE_BYTES = 2 ** 31 - 1;
const MAX_TENSOR_RANK = 32;
const ALIGNMENT = 64n;

const ARRAY_TYPES = {
  [DataType.BOOL]: Uint8Array,
  [DataType.INT8]: Int8Array,
  [DataType.UINT8]: Uint8Array,
  [DataType.INT16]: Int16Array,
  [DataType.UINT16]: Uint16Array,
  [DataType.INT32]: Int32Array,
  [DataType.UINT32]: Uint32Array,
  [DataType.INT64]: BigInt64Array,
  [DataType.UINT64]: BigUint64Array,
  [DataType.FLOAT16]: Uint16Array,
  [DataType.FLOAT32]: Float32Array,
  [DataType.FLOAT64]: Float64Array,
};
type ArrayType = (typeof ARRAY_TYPES)[keyof typeof ARRAY_TYPES];

/** The required features of format 1.0, which a caller handles unless it says otherwise. */
export const BASE_FEATURES: readonly string[] = ["input_dilation", "multi_stream", "quantized"];
/** All that this package knows. The list grows, so it suits only a caller that reads no tiles. */
export const KNOWN_FEATURES: readonly string[] = [
  ...BASE_FEATURES,
  "partial_sums",
  "physical_array",
  "programs",
  "replication",
  "unsigned_activations",
  "window_packing",
];

export interface LoadOptions {
  /**
   * The required features that the caller handles; an artifact with any other is refused. So a
   * newer package never hands a program a mapping that it would misread.
   */
  features?: readonly string[];
}

/** A constant in the weights. FLOAT16 values are given as their bits. */
export interface ParamData {
  dataType: DataType;
  shape: number[];
  /** A copy, in row-major order. */
  values: InstanceType<ArrayType>;
}

/**
 * A Mapping with its weights. Reading one checks the format version, the required features, the
 * weights' digest and each param's place in them; `Client.verify` checks the stages.
 */
export class Artifact {
  readonly #params = new Map<string, Param>();

  private constructor(
    /** Edits to it are written out, and so are fields that this release does not know. */
    readonly mapping: Mapping,
    /** The params' blob. */
    readonly weights: Uint8Array,
  ) {
    const params = paramsOf(mapping);
    checkSize(params, weights.length);
    if (sha256(weights) !== params.sha256) {
      throw new MaptoolsError("the weights do not match their digest", "params.sha256");
    }
    for (const param of params.tensors) {
      locate(param, weights);
      if (this.#params.has(param.name)) throw paramError(param, "appears twice");
      this.#params.set(param.name, param);
    }
  }

  /** Reads a serialized Mapping. `weights` is the content of its weights file, if it names one. */
  static fromBytes(bytes: Uint8Array, weights?: Uint8Array, options: LoadOptions = {}): Artifact {
    const mapping = parse(bytes, options);
    return new Artifact(mapping, weightsOf(paramsOf(mapping), weights));
  }

  /** Opens a .pb file, and the weights file beside it if it names one. */
  static load(path: string, options: LoadOptions = {}): Promise<Artifact> {
    return explaining(`cannot open ${path}`, async () => {
      const mapping = parse(await readWhole(path, checkMessageSize), options);
      const params = paramsOf(mapping);
      const name = weightsFileOf(params);
      if (name === undefined) return new Artifact(mapping, weightsOf(params));
      const file = join(dirname(await realpath(path)), name);
      const read = () => readWhole(file, (size) => checkSize(params, size));
      return new Artifact(mapping, await explaining("its weights file, beside it", read));
    });
  }

  /** The name of the file beside the artifact that holds the weights, unless they are inside. */
  get weightsFile(): string | undefined {
    return weightsFileOf(paramsOf(this.mapping));
  }

  param(name: string): ParamData {
    const param = this.#params.get(name);
    if (!param) throw new MaptoolsError(`there is no param ${JSON.stringify(name)}`, "params");
    const { arrayType, bytes } = locate(param, this.weights);
    // Inside a message, the blob is not aligned in memory.
    const values = new arrayType(new Uint8Array(bytes).buffer);
    return { dataType: param.dataType, shape: param.shape.map(Number), values };
  }

  /** Serializes the Mapping. Weights that came in a file stay outside. */
  toBytes(): Uint8Array {
    return toBinary(MappingSchema, this.mapping);
  }

  /** Writes a .pb file atomically, after its weights file if it has one. */
  save(path: string): Promise<void> {
    return explaining(`cannot write ${path}`, async () => {
      const name = this.weightsFile;
      if (name !== undefined) await writeAtomically(join(dirname(path), name), this.weights);
      await writeAtomically(path, this.toBytes());
    });
  }
}

function parse(bytes: Uint8Array, { features = BASE_FEATURES }: LoadOptions): Mapping {
  let mapping: Mapping;
  try {
    mapping = fromBinary(MappingSchema, bytes);
  } catch (cause) {
    throw new MaptoolsError("it is truncated, damaged or not a Maptools artifact", "", { cause });
  }
  const major = mapping.formatVersion?.major;
  if (!major) throw new MaptoolsError("it has no format version, so it is not a Maptools artifact");
  if (major !== FORMAT_MAJOR) {
    throw new MaptoolsError(
      `it has format version ${major}, and this package reads version ${FORMAT_MAJOR}; upgrade it`,
      "format_version",
    );
  }
  checkFeatures(mapping, KNOWN_FEATURES, "this package lacks; upgrade it");
  checkFeatures(mapping, features, "this program does not list in the option `features`");
  return mapping;
}

function checkFeatures(mapping: Mapping, handled: readonly string[], lack: string): void {
  const name = mapping.requiredFeatures.find((feature) => !handled.includes(feature));
  if (name === undefined) return;
  throw new MaptoolsError(
    `it requires the feature ${JSON.stringify(name)}, which ${lack}`,
    "required_features",
  );
}

function paramsOf({ params }: Mapping): ModelParams {
  if (!params) throw new MaptoolsError("it is truncated: its params are missing", "params");
  return params;
}

function weightsFileOf({ sha256, storage }: ModelParams): string | undefined {
  if (storage.case !== "fileName") return undefined;
  if (!/^[0-9a-f]{64}$/.test(sha256) || storage.value !== `${sha256}.weights`) {
    throw new MaptoolsError("its weights file is not named by its digest", "params.file_name");
  }
  return storage.value;
}

function weightsOf(params: ModelParams, fromFile?: Uint8Array): Uint8Array {
  if (params.storage.case === "inlineData") return params.storage.value;
  const name = weightsFileOf(params);
  if (name !== undefined && fromFile) return fromFile;
  if (name === undefined && params.size === 0n) return new Uint8Array();
  const where = name === undefined ? "were left out" : `are in ${name}; pass that file's bytes too`;
  throw new MaptoolsError(`its weights ${where}`, "params");
}

function checkMessageSize(size: number): void {
  if (size > MAX_MESSAGE_BYTES) throw new MaptoolsError("it is over protobuf's limit of 2 GiB");
}

function checkSize(params: ModelParams, size: number): void {
  if (BigInt(size) === params.size) return;
  throw new MaptoolsError(`the weights have ${size} bytes, not ${params.size}`, "params.size");
}

function locate(param: Param, weights: Uint8Array): { arrayType: ArrayType; bytes: Uint8Array } {
  const arrayType = (ARRAY_TYPES as Partial<Record<DataType, ArrayType>>)[param.dataType];
  if (!arrayType) throw paramError(param, "has a type that a param cannot have");
  if (param.shape.length > MAX_TENSOR_RANK) throw paramError(param, "has too many axes");
  const elements = param.shape.reduce((product, size) => product * size, 1n);
  const end = param.offset + elements * BigInt(arrayType.BYTES_PER_ELEMENT);
  if (param.offset % ALIGNMENT !== 0n || end > weights.length) {
    throw paramError(param, "is misaligned or lies outside the weights");
  }
  return { arrayType, bytes: weights.subarray(Number(param.offset), Number(end)) };
}

function paramError(param: Param, problem: string): MaptoolsError {
  return new MaptoolsError(`param ${JSON.stringify(param.name)} ${problem}`, "params.tensors");
}
