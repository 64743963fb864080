// compare VERB FILE...: prints a line of JSON for each file, and aborts if the loader misbehaves.
// The environment's FEATURES and WORKSPACE replace all known features and the least workspace.
#include <google/protobuf/stubs/logging.h>
#include <maptools/artifact.h>

#include <iostream>
#include <map>

#include "host.h"
#include "plan.h"
#include "program.h"

namespace {

using Path = std::filesystem::path;

std::vector<Log> WriteAll(Host& host) {
  std::vector<Log> logs;
  for (uint32_t program = 0; program < host.loader.programs; ++program) {
    Recorder recorder(&host.loader);
    // All that is wrong must have been found before the first write.
    EXPECT(recorder.Write(program) == MTL_OK);
    logs.push_back(recorder.Replay());
  }
  return logs;
}

// Names the first thing in which the two runtimes differ.
std::string Difference(mtl_loader* l, const std::vector<Log>& logs,
                       const maptools::Artifact& artifact) {
  const maptools::internal::Plan plan(artifact);
  const v1::Deployment& deployment = artifact.deployment();
  if (logs.size() != plan.programs.size() || l->chips != artifact.chips()) return "programs";
  for (size_t program = 0; program < logs.size(); ++program) {
    Log log;
    maptools::internal::WriteProgram(artifact, plan.programs[program], log);
    if (log.writes.size() != logs[program].writes.size()) return "the number of writes";
    for (size_t at = 0; at < log.writes.size(); ++at) {
      if (log.writes[at] != logs[program].writes[at]) return log.writes[at].first;
    }
  }
  if (Known(ToProto<v1::Deployment>(l, l->mapping.deployment)) != Known(deployment)) {
    return "deployment";
  }
  for (const v1::Bridge& expected : deployment.bridges()) {
    mtl_Bridge bridge;
    EXPECT(mtl_get_bridge(l, expected.id(), &bridge));
    if (Known(ToProto<v1::Bridge>(l, bridge)) != Known(expected)) return "bridge";
  }
  const mtl_step* step = l->schedule;
  for (const v1::Segment& segment : deployment.schedule()) {
    const auto found = plan.segments.find(segment.device());
    const bool is_known = segment.has_device() && found != plan.segments.end();
    if (step->on_device != segment.has_device() ||
        step->segment != segment.device() + segment.host() ||
        step->program != (is_known ? found->second.program : 0)) {
      return "schedule";
    }
    ++step;
  }
  return "";
}

// What each runtime makes of the file. "cpp" is null if that loads it, and else the field at fault.
void Load(const Path& path) {
  Host host(path);
  if (const char* features = std::getenv("FEATURES")) host.features = std::stoul(features);
  const char* workspace = std::getenv("WORKSPACE");
  const mtl_status status = workspace ? host.Open(std::stoul(workspace)) : host.OpenTightly();
  std::ostringstream line;
  line << R"({"status": ")" << mtl_status_name(status) << R"(", "field": ")"
       << host.loader.error.field << R"(", "offset": )" << host.loader.error.offset
       << R"(, "workspace": )" << host.loader.workspace_needed << R"(, "checksums": [)";
  std::vector<Log> logs;
  if (status == MTL_OK) {
    logs = WriteAll(host);
  } else {
    Recorder recorder(&host.loader);
    EXPECT(recorder.Write(0) == status && recorder.calls == 0);
  }
  for (const Log& log : logs) line << (&log == logs.data() ? "" : ", ") << log.checksum;
  try {
    maptools::LoadOptions options;
    options.features = maptools::KnownFeatures();
    const auto artifact = maptools::Artifact::Load(path, options);
    const std::string differs = status == MTL_OK ? Difference(&host.loader, logs, artifact) : "";
    line << R"(], "cpp": null, "differs": ")" << differs << "\"}";
  } catch (const maptools::Error& error) {
    line << R"(], "cpp": ")" << error.field() << R"(", "differs": ""})";
  }
  std::cout << line.str() << std::endl;
}

void Print(const std::map<std::string, long>& counts) {
  const char* separator = "{";
  for (const auto& [name, count] : counts) {
    std::cout << std::exchange(separator, ", ") << '"' << name << "\": " << count;
  }
  std::cout << "}" << std::endl;
}

// Counts the statuses of all shorter files.
void Cut(const Path& path) {
  Host host(path);
  std::map<std::string, long> counts;
  for (host.size = 0; host.size < host.artifact.size(); ++host.size) {
    ++counts[mtl_status_name(host.OpenTightly())];
  }
  Print(counts);
}

// Flips a bit in each byte of a file whose digest the loader is told, and counts the statuses.
void Flip(const Path& path) {
  Host host(path);
  std::map<std::string, long> counts;
  uint8_t digest[32];
  EXPECT(EVP_Digest(host.artifact.data(), host.size, digest, nullptr, EVP_sha256(), nullptr));
  host.artifact_sha256 = digest;
  EXPECT(host.OpenTightly() == MTL_OK);
  for (size_t at = 0; at < host.size; ++at) {
    host.artifact[at] ^= 1 << at % 8;
    ++counts[mtl_status_name(host.OpenTightly())];
    host.artifact[at] ^= 1 << at % 8;
  }
  Print(counts);
}

// Lets each callback fail in turn, and counts the statuses.
void Fail(const Path& path) {
  Host host(path);
  std::map<std::string, long> counts;
  EXPECT(host.OpenTightly() == MTL_OK);
  const size_t needed = host.loader.workspace_needed;
  const Log expected = WriteAll(host).front();
  const auto recovers = [&](Recorder& recorder) {
    return recorder.Write(0) == MTL_OK && recorder.Replay().writes == expected.writes;
  };
  for (host.failing_call = 0;; ++host.failing_call) {
    Recorder recorder(&host.loader);
    host.calls = 0;
    const bool is_open = host.Open(needed) == MTL_OK;
    const mtl_status status = recorder.Write(0);
    if (host.calls <= host.failing_call) break;
    ++counts[mtl_status_name(status)];
    EXPECT(is_open ? recovers(recorder) : recorder.calls == 0);
  }
  host.failing_call = -1;
  for (long call = 0;; ++call) {
    Recorder recorder(&host.loader);
    recorder.failing_call = call;
    const mtl_status status = recorder.Write(0);
    if (recorder.calls <= call) break;
    ++counts[mtl_status_name(status)];
    EXPECT(recorder.calls == call + 1 && recovers(recorder));
  }
  Print(counts);
}

// Changes each byte after the checks, as failing storage might, and counts the statuses.
void Change(const Path& path) {
  Host host(path);
  std::map<std::string, long> counts;
  EXPECT(host.OpenTightly() == MTL_OK);
  const mtl_loader opened = host.loader;
  for (size_t at = 0; at < host.artifact.size(); ++at) {
    host.loader = opened;
    host.artifact[at] ^= 1 << at % 8;
    ++counts[mtl_status_name(Recorder(&host.loader).Write(0))];
    host.artifact[at] ^= 1 << at % 8;
  }
  Print(counts);
}

// Calls the API wrongly, and counts the statuses.
void Misuse(const Path& path) {
  Host host(path);
  mtl_loader* l = &host.loader;
  std::map<std::string, long> counts;
  const auto note = [&] {
    ++counts[mtl_status_name(l->error.status) + std::string(" ") + l->error.field];
  };
  const mtl_options none{};
  EXPECT(mtl_open(l, &none) != MTL_OK), note();
  EXPECT(host.OpenTightly() == MTL_OK);
  const size_t needed = l->workspace_needed;
  EXPECT(host.Open(needed - 1) != MTL_OK && l->workspace_needed == needed), note();
  EXPECT(host.Open(needed, 1) != MTL_OK && l->workspace_needed == needed + 3), note();
  EXPECT(host.Open(needed + 3, 1) == MTL_OK);

  Recorder recorder(l);
  EXPECT(recorder.Write(l->programs) != MTL_OK), note();
  recorder.driver.write_cells = nullptr;
  EXPECT(mtl_write_program(l, 0, &recorder.driver) != MTL_OK && recorder.calls == 0), note();
  EXPECT(recorder.Write(0) == MTL_OK);
  recorder.driver.write_array = nullptr;
  recorder.driver.write_adc_steps = nullptr;
  EXPECT(mtl_write_program(l, 0, &recorder.driver) == MTL_OK);

  mtl_Bridge bridge;
  char text[64];
  EXPECT(!mtl_get_bridge(l, l->mapping.deployment.bridges.count, &bridge)), note();
  EXPECT(recorder.Write(0) == MTL_OK);
  EXPECT(!mtl_string(l, &l->mapping.params.sha256, text, sizeof text)), note();
  EXPECT(recorder.Write(0) == MTL_OK);
  mtl_cursor tiles = mtl_items(l, &l->mapping.deployment.tiles);
  EXPECT(!MTL_NEXT(&tiles, &bridge)), note();
  host.size = size_t{1} << 31;
  EXPECT(host.Open(needed) != MTL_OK), note();
  Print(counts);
}

}  // namespace

int main(int count, char** words) {
  const google::protobuf::LogSilencer silencer;  // of strings that are not UTF-8
  const std::map<std::string, void (*)(const Path&)> verbs{{"load", Load},     {"cut", Cut},
                                                           {"flip", Flip},     {"fail", Fail},
                                                           {"change", Change}, {"misuse", Misuse}};
  for (int at = 2; at < count; ++at) verbs.at(words[1])(words[at]);
}
