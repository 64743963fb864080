export { Artifact, type ParamData } from "./artifact.js";
export { Client, type ClientOptions, type JobOptions } from "./client.js";
export { MaptoolsError, ServiceError } from "./errors.js";
