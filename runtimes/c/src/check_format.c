#include "bytes.h"
#include "checks.h"

#define FORMAT_MAJOR 1

static const struct {
  uint32_t feature;
  const char* name;
} features[] = {
    {MTL_FEATURE_QUANTIZED, "quantized"},
    {MTL_FEATURE_INPUT_DILATION, "input_dilation"},
    {MTL_FEATURE_MULTI_STREAM, "multi_stream"},
    {MTL_FEATURE_REPLICATION, "replication"},
    {MTL_FEATURE_WINDOW_PACKING, "window_packing"},
    {MTL_FEATURE_UNSIGNED_ACTIVATIONS, "unsigned_activations"},
    {MTL_FEATURE_PHYSICAL_ARRAY, "physical_array"},
    {MTL_FEATURE_PROGRAMS, "programs"},
    {MTL_FEATURE_PARTIAL_SUMS, "partial_sums"},
};
#define FEATURES (sizeof features / sizeof *features)

static bool fail_feature(mtl_loader* l, mtl_status status, uint32_t feature) {
  size_t index = 0;
  while (features[index].feature != feature) ++index;
  mtl_scope(l, "required_features", 0);
  return mtl_fail(l, status, features[index].name);
}

static bool check_feature(mtl_loader* l, uint32_t feature) {
  return (l->options.features & feature) || fail_feature(l, MTL_ERROR_FEATURE, feature);
}

bool mtl_use_feature(mtl_loader* l, uint32_t feature) {
  // As in the other runtimes, those of format 1.0 may be left off the list.
  if (feature & MTL_BASE_FEATURES) return check_feature(l, feature);
  return (l->features & feature) || fail_feature(l, MTL_ERROR_INVALID, feature);
}

bool mtl_check_format(mtl_loader* l) {
  // Another version may give every field but the first two another meaning.
  mtl_type head = mtl_Mapping_type;
  head.count = 2;
  TRY(mtl_decode(l, &head, 0, (uint32_t)l->options.artifact.size, &l->mapping));
  const uint32_t major = l->mapping.format_version.major;
  NEED_AS(MTL_ERROR_MALFORMED, major != 0, "format_version");
  NEED_AS(MTL_ERROR_VERSION, major == FORMAT_MAJOR, "format_version");
  FOR_EACH(mtl_list, name, l->mapping.required_features) {
    size_t index = 0;
    while (index < FEATURES && !mtl_string_is(l, &name, features[index].name)) ++index;
    l->item_index = mtl_index(&name_cursor);
    NEED_AS(MTL_ERROR_FEATURE, index < FEATURES, "required_features[#]");
    TRY(check_feature(l, features[index].feature));
    l->features |= features[index].feature;
  }
  return mtl_ok(l);
}
