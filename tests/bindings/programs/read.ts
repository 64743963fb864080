import { readFileSync } from "node:fs";
import { fromBinary } from "@bufbuild/protobuf";
import type { Client } from "@connectrpc/connect";
import { MappingSchema } from "./maptools/v1/mapping_pb.js";
import type { MaptoolsService } from "./maptools/v1/service_pb.js";

export const askServer = (client: Client<typeof MaptoolsService>) => client.getServerInfo({});

const { formatVersion, deployment, params } = fromBinary(MappingSchema, readFileSync(process.argv[2]));
const tiles = deployment!.tiles;
const sites = tiles.reduce((sum, { position }) => sum + position!.x + 100 * position!.y, 0);
const weights = params!.storage.case === "inlineData" ? params!.storage.value.length : 0;
console.log([formatVersion!.minor, tiles.length, sites, weights].join(" "));
