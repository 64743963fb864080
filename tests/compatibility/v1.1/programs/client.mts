import { Artifact, Client } from "maptools-cim";
import { TileStep } from "maptools-cim/v1/operator_pb";

const [address = "127.0.0.1:50051", model = "model.onnx"] = process.argv.slice(2);
const client = new Client(address);
const result = await client.compile(
  { source: { case: "model", value: { sha256: await client.upload(model) } } },
  { onUpdate: (job) => console.error(job.progress?.task ?? job.title) },
);
await (await client.downloadArtifact(result.artifact)).save("model.pb");
client.close();

const artifact = await Artifact.load("model.pb");
for (const { id, config } of artifact.mapping.deviceGraph?.operators ?? []) {
  console.log(`layer ${id}:`, ...(config?.steps ?? []).map((step) => TileStep[step]));
}
