// Run by tests/runtimes/test_typescript.py, which starts a server with TLS and a token.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { after, test } from "node:test";
import { Code } from "@connectrpc/connect";
import { JobState } from "../gen/maptools/v1/job_pb.js";
import { Stage } from "../gen/maptools/v1/options_pb.js";
import { Artifact, BASE_FEATURES, Client, type ClientOptions } from "../src/index.js";

const { SERVER = "", TOKEN, CA, MODEL = "", VECTORS } = process.env;
const vector = (name: string) => `${VECTORS}/${name}/artifact.pb`;

function connect(options: ClientOptions): Client {
  const client = new Client(SERVER, options);
  after(() => client.close());
  return client;
}

const client = connect({ token: TOKEN, ca: CA });

test("blobs of no bytes and of several messages come back whole", async () => {
  for (const data of [Buffer.alloc(0), randomBytes(5 * 2 ** 20 + 1)]) {
    const digest = await client.upload(data);
    assert.equal(await client.upload(data), digest);
    assert.ok(data.equals(await client.download(digest)));
  }
});

test("an upload over the server's limit is refused with its reason", async () => {
  await assert.rejects(client.upload(Buffer.alloc(20 * 2 ** 20)), { reason: "LIMIT_EXCEEDED" });
});

test("a weights file travels with its artifact", async () => {
  const artifact = await Artifact.load(vector("weights_file"));
  const stored = await client.uploadArtifact(artifact);
  assert.deepEqual(await client.verify(stored), []);
  const fetched = await client.downloadArtifact(stored);
  assert.ok(Buffer.from(artifact.weights).equals(fetched.weights));
  assert.throws(() => Artifact.fromBytes(artifact.toBytes()), /pass that file's bytes too/);
  assert.throws(() => fetched.param("absent"), /no param "absent"/);
});

test("a caller gets only the features that it lists", async () => {
  const refusal = (name: string) => ({
    field: "required_features",
    message: new RegExp(`"${name}", which this program does not list`),
  });
  const path = vector("packed_copies");
  const features = [...BASE_FEATURES, "replication", "window_packing"];
  await assert.rejects(Artifact.load(path), refusal("replication"));
  await assert.rejects(
    Artifact.load(path, { features: features.slice(0, -1) }),
    refusal("window_packing"),
  );
  await assert.rejects(Artifact.load(vector("chips"), { features }), refusal("programs"));
  const artifact = await Artifact.load(path, { features });
  assert.throws(() => Artifact.fromBytes(artifact.toBytes()), refusal("replication"));
  const stored = await client.uploadArtifact(artifact);
  await assert.rejects(client.downloadArtifact(stored), refusal("replication"));
  const { mapping } = await client.downloadArtifact(stored, { features });
  assert.ok(mapping.deployment?.tiles.some(({ config }) => config?.region && config.pack));
  await assert.rejects(
    Artifact.load(`${VECTORS}/refused/unknown_feature.pb`, {
      features: [...features, "never_defined"],
    }),
    /this package lacks/,
  );
});

test("the server finds an edit that breaks a rule", async () => {
  const artifact = await Artifact.load(vector("residual"));
  artifact.mapping.deployment?.routers.pop();
  assert.notDeepEqual(await client.verify(await client.uploadArtifact(artifact)), []);
});

test("a job reports until it succeeds, and a failed one throws its error", async () => {
  const source = { case: "model" as const, value: { sha256: await client.upload(MODEL) } };
  const states: JobState[] = [];
  const { summary } = await client.compile(
    { source, settings: { stopAfter: Stage.TILE } },
    { onUpdate: (job) => states.push(job.state) },
  );
  assert.ok(summary && summary.tiles > 0);
  assert.equal(states.at(-1), JobState.SUCCEEDED);
  await assert.rejects(client.compile({ source, settings: { mesh: { width: 1, height: 1 } } }), {
    name: "ServiceError",
    code: Code.InvalidArgument,
    reason: "DOES_NOT_FIT",
  });
  const options = { quantizeBits: 99 };
  await assert.rejects(client.compile({ source, settings: { options } }), {
    reason: "INVALID_OPTION",
    field: /quantize_bits/,
  });
  await assert.rejects(client.compile({ source }, { signal: AbortSignal.abort() }), {
    code: Code.Canceled,
  });
});

test("what is missing is named", async () => {
  await assert.rejects(client.download("0".repeat(64)), { reason: "BLOB_NOT_FOUND" });
  await assert.rejects(client.watch("absent"), { reason: "JOB_NOT_FOUND" });
  await assert.rejects(client.upload("absent.onnx"), /MaptoolsError: cannot read absent.onnx/);
});

test("a wrong token and an untrusted certificate are refused", async () => {
  const data = new Uint8Array(1);
  await assert.rejects(connect({ token: "wrong", ca: CA }).upload(data), { reason: "BAD_TOKEN" });
  await assert.rejects(connect({ token: TOKEN, tls: true }).upload(data), /certificate/);
});

test("a malformed address or token is refused before any call", () => {
  for (const address of ["", "127.0.0.1", "http://127.0.0.1:1", "127.0.0.1:99999"]) {
    assert.throws(() => new Client(address), /HOST:PORT/);
  }
  assert.throws(() => new Client(SERVER, { token: "secret\n" }), /line break/);
});
