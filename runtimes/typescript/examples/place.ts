// Places a model's tiles here, and has a server do the rest.
//
//     node dist/examples/place.js HOST:PORT MODEL.onnx OUT.pb [ROWSxCOLS]

import { create } from "@bufbuild/protobuf";
import type { CTG } from "../gen/maptools/v1/ctg_pb.js";
import type { Job } from "../gen/maptools/v1/job_pb.js";
import { type Layout, LayoutSchema } from "../gen/maptools/v1/noc_pb.js";
import { Stage } from "../gen/maptools/v1/options_pb.js";
import { Client, MaptoolsError } from "../src/index.js";

/** A cluster's tiles, as indices into the CTG's, and the load between it and other clusters. */
interface Cluster {
  tiles: number[];
  traffic: Map<Cluster, bigint>;
}

function clustersOf(ctg: CTG): Cluster[] {
  const byName = new Map<string, Cluster>();
  const byTile = ctg.tiles.map(({ id }, index) => {
    const name = `${id?.layer},${id?.cluster}`;
    const cluster: Cluster = byName.get(name) ?? { tiles: [], traffic: new Map() };
    byName.set(name, cluster);
    cluster.tiles.push(index);
    return cluster;
  });
  const join = (from: Cluster | undefined, to: Cluster | undefined, load: bigint) => {
    if (from && to) from.traffic.set(to, (from.traffic.get(to) ?? 0n) + load);
  };
  for (const { sources, targets, load } of ctg.connections) {
    for (const source of sources) {
      for (const target of targets) {
        join(byTile[source], byTile[target], load);
        join(byTile[target], byTile[source], load);
      }
    }
  }
  return [...byName.values()];
}

/** Follows each cluster with the one left that it exchanges the most with. */
function chain(clusters: Cluster[]): Cluster[] {
  const left = new Set(clusters);
  const order: Cluster[] = [];
  for (let [next] = left; next;) {
    left.delete(next);
    order.push(next);
    const partners: [Cluster, bigint][] = [...next.traffic].filter(([other]) => left.has(other));
    const [heaviest] = partners.sort(([, first], [, second]) => Number(second - first));
    next = heaviest?.[0] ?? left.values().next().value;
  }
  return order;
}

/** Winds the chain down and up the columns of a square, which keeps each cluster connected. */
function place(ctg: CTG): Layout {
  const side = Math.max(1, Math.ceil(Math.sqrt(ctg.tiles.length)));
  const order = chain(clustersOf(ctg)).flatMap((cluster) => cluster.tiles);
  const placements = order.map((tile, at) => {
    const [x, step] = [Math.floor(at / side), at % side];
    const physical = { x, y: x % 2 ? side - 1 - step : step };
    return { logical: ctg.tiles[tile]?.id, physical };
  });
  return create(LayoutSchema, { mesh: { width: side, height: side }, placements });
}

async function main(address: string, model: string, output: string, xbar?: string): Promise<void> {
  const client = new Client(address, { token: process.env["MAPTOOLS_TOKEN"] });
  const [rows = 0, cols = 0] = xbar?.split("x").map(Number) ?? [];
  let shown = "";
  const onUpdate = ({ progress }: Job) => {
    if (progress && progress.task !== shown) console.error((shown = progress.task));
  };
  try {
    const tiled = await client.compile(
      {
        source: { case: "model", value: { sha256: await client.upload(model), name: model } },
        settings: { stopAfter: Stage.TILE, ...(xbar && { crossbar: { rows, cols } }) },
      },
      { onUpdate },
    );
    const { ctg } = (await client.downloadArtifact(tiled.artifact)).mapping;
    if (!ctg) throw new MaptoolsError("the artifact has no CTG");
    const routed = await client.compile(
      { source: { case: "artifact", value: tiled.artifact }, layout: place(ctg) },
      { onUpdate },
    );
    await (await client.downloadArtifact(routed.artifact)).save(output);
    console.log(`${output}: ${routed.summary?.tiles} tiles, hop load ${routed.summary?.hopLoad}`);
  } finally {
    client.close();
  }
}

const [address, model, output, xbar] = process.argv.slice(2);
if (!address || !model || !output || (xbar !== undefined && !/^\d{1,9}x\d{1,9}$/.test(xbar))) {
  console.error("Usage: place.js HOST:PORT MODEL.onnx OUT.pb [ROWSxCOLS]");
  process.exitCode = 2;
} else {
  await main(address, model, output, xbar).catch((error: unknown) => {
    if (!(error instanceof MaptoolsError)) throw error;
    console.error(`error: ${error.message}`);
    process.exitCode = 1;
  });
}
