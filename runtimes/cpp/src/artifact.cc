#include "maptools/artifact.h"

#include <limits>
#include <optional>
#include <utility>

#include "checks.h"
#include "mapped_file.h"
#include "params.h"
#include "plan.h"

namespace maptools {
namespace {

constexpr unsigned kFormatMajor = 1;

void CheckFormat(const v1::Mapping& mapping, const LoadOptions& options) {
  const unsigned major = mapping.format_version().major();
  if (major == 0) throw Error("it has no format version, so it is not a Maptools artifact");
  if (major != kFormatMajor) {
    throw Error("it has format version " + std::to_string(major) + ", and this runtime reads " +
                    "version " + std::to_string(kFormatMajor) + "; upgrade the runtime",
                "format_version");
  }
  internal::CheckFeatures(mapping, KnownFeatures(), "it",
                          "this runtime lacks; upgrade the runtime");
  internal::CheckFeatures(mapping, options.features, "it",
                          "this program does not list in LoadOptions::features");
  if (!mapping.has_params()) throw Error("it is truncated: its params are missing", "params");
}

v1::Mapping Parse(std::string_view bytes, const LoadOptions& options) {
  v1::Mapping mapping;
  if (bytes.empty()) throw Error("it is empty");
  if (bytes.size() > std::numeric_limits<int>::max()) {
    throw Error("it is over protobuf's 2 GiB; save it with its weights in a file of their own");
  }
  if (!mapping.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    throw Error("it is truncated, damaged or not a binary Maptools artifact");
  }
  CheckFormat(mapping, options);
  return mapping;
}

void RequireStage(bool is_present, const std::string& field) {
  if (is_present) return;
  throw Error("the artifact has no " + field + "; finish it with `maptools compile`", field);
}

}  // namespace

struct Artifact::Data {
  Data(v1::Mapping parsed, const std::optional<std::filesystem::path>& folder,
       const LoadOptions& options)
      : mapping(std::move(parsed)), params(mapping.params(), folder, options) {
    internal::CheckHostGraph(mapping.host_graph(), params);
    if (mapping.has_device_graph()) internal::CheckDeviceGraph(mapping, params);
    if (mapping.has_deployment()) {
      internal::CheckDeployment(mapping.deployment(), params);
      internal::CheckPrograms(mapping, params);
      internal::CheckFeaturesListed(mapping);
      internal::CheckSchedule(mapping.deployment(), mapping.host_graph(), params);
    }
  }

  const v1::Mapping mapping;
  const internal::Params params;
};

Artifact::Artifact(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

Artifact Artifact::Load(const std::filesystem::path& path, const LoadOptions& options) {
  try {
    v1::Mapping mapping = Parse(internal::MappedFile(path).bytes(), options);
    std::error_code failure;
    const auto folder = std::filesystem::canonical(path, failure).parent_path();
    if (failure) throw Error(failure.message());
    return Artifact(std::make_shared<Data>(std::move(mapping), folder, options));
  } catch (const Error& error) {
    throw Error("cannot open " + path.string() + ": " + error.what(), error.field());
  }
}

Artifact Artifact::FromBytes(std::string_view bytes, const LoadOptions& options) {
  try {
    return Artifact(std::make_shared<Data>(Parse(bytes, options), std::nullopt, options));
  } catch (const Error& error) {
    throw Error(std::string("cannot read the artifact: ") + error.what(), error.field());
  }
}

const v1::Mapping& Artifact::mapping() const { return data_->mapping; }

const v1::HostGraph& Artifact::host_graph() const {
  RequireStage(mapping().has_host_graph() || mapping().has_deployment(), "host_graph");
  return mapping().host_graph();
}

const v1::DeviceGraph& Artifact::device_graph() const {
  RequireStage(mapping().has_device_graph(), "device_graph");
  return mapping().device_graph();
}

const v1::Deployment& Artifact::deployment() const {
  RequireStage(mapping().has_deployment(), "deployment");
  return mapping().deployment();
}

std::size_t Artifact::chips() const { return internal::Chips(deployment()); }

ParamView Artifact::param(const std::string& name) const {
  const ParamView* view = data_->params.Find(name);
  if (!view) throw Error("the artifact has no param " + internal::Quoted(name), "params");
  return *view;
}

}  // namespace maptools
