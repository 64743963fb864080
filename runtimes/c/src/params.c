#include "params.h"

#include <string.h>

#include "bytes.h"

#define ALIGNMENT 64
#define DIGEST_DIGITS 64
#define SUFFIX ".weights"

static uint32_t element_size(mtl_DataType type) {
  switch (type) {
    case mtl_DATA_TYPE_UINT8:
    case mtl_DATA_TYPE_INT8:
    case mtl_DATA_TYPE_BOOL:
      return 1;
    case mtl_DATA_TYPE_UINT16:
    case mtl_DATA_TYPE_INT16:
    case mtl_DATA_TYPE_FLOAT16:
      return 2;
    case mtl_DATA_TYPE_UINT32:
    case mtl_DATA_TYPE_INT32:
    case mtl_DATA_TYPE_FLOAT32:
      return 4;
    case mtl_DATA_TYPE_UINT64:
    case mtl_DATA_TYPE_INT64:
    case mtl_DATA_TYPE_FLOAT64:
      return 8;
    default:
      return 0;
  }
}

static bool find_blob(mtl_loader* l) {
  const mtl_ModelParams* params = &l->mapping.params;
  char name[DIGEST_DIGITS + sizeof SUFFIX];
  NEED(params->sha256.count == DIGEST_DIGITS, "sha256");
  TRY(mtl_string(l, &params->sha256, name, sizeof name));
  NEED(strspn(name, MTL_HEX_DIGITS) == DIGEST_DIGITS, "sha256");
  NEED_AS(MTL_ERROR_MISSING, params->which_storage || params->size == 0, "inline_data");
  if (params->which_storage != mtl_ModelParams_file_name_tag) {
    l->weights = l->options.artifact;
    l->weights_begin = params->storage.inline_data.begin;
    l->weights.size = params->storage.inline_data.count;
  } else {
    const mtl_options* options = &l->options;
    memcpy(name + DIGEST_DIGITS, SUFFIX, sizeof SUFFIX);
    NEED(mtl_string_is(l, &params->storage.file_name, name), "file_name");
    NEED_AS(MTL_ERROR_MISSING, options->open_weights, "file_name");
    NEED_AS(MTL_ERROR_READ, options->open_weights(options->context, name, &l->weights) == 0,
            "file_name");
    NEED_AS(MTL_ERROR_ARGUMENT, l->weights.read, "file_name");
  }
  NEED_AS(MTL_ERROR_WEIGHTS, l->weights.size == params->size, "size");
  NEED_AS(MTL_ERROR_LIMIT, params->size <= UINT32_MAX, "size");
  return true;
}

static bool check_param(mtl_loader* l, const mtl_Param* param) {
  uint64_t bytes = element_size(param->data_type), extent = 1;
  NEED(bytes > 0, "data_type");
  FOR_EACH(uint64_t, size, param->shape) {
    bytes = mtl_times(bytes, size);
    extent = mtl_times(extent, mtl_max(size, 1));
  }
  NEED(param->shape.count <= MTL_MAX_TENSOR_RANK && extent <= MTL_MAX_TENSOR_ELEMENTS, "shape");
  NEED(param->offset % ALIGNMENT == 0 && param->offset <= l->weights.size, "offset");
  NEED(bytes <= l->weights.size - param->offset, "offset");
  return mtl_ok(l);
}

static bool find_among(mtl_loader* l, uint32_t count, const mtl_list* name, mtl_Param* param) {
  const uint32_t hash = mtl_hash_string(l, name);
  for (const mtl_named* at = l->params; at < l->params + count; ++at) {
    if (at->hash != hash) continue;
    TRY(mtl_decode(l, &mtl_Param_type, at->begin, at->end, param));
    if (mtl_same_strings(l, name, &param->name)) return true;
  }
  return false;
}

bool mtl_find_param(mtl_loader* l, const mtl_list* name, mtl_Param* param) {
  return find_among(l, l->mapping.params.tensors.count, name, param);
}

bool mtl_check_params(mtl_loader* l) {
  mtl_scope(l, "params", 0);
  TRY(find_blob(l));
  FOR_EACH(mtl_Param, param, l->mapping.params.tensors) {
    const uint32_t index = mtl_index(&param_cursor);
    mtl_Param earlier;
    mtl_scope(l, "params.tensors[#]", index);
    TRY(check_param(l, &param));
    NEED(!find_among(l, index, &param.name, &earlier), "name");
    l->params[index] = (mtl_named){param_cursor.item_begin, param_cursor.item_end,
                                   mtl_hash_string(l, &param.name)};
  }
  return mtl_ok(l);
}

static bool has_shape(mtl_loader* l, const mtl_Param* param, const uint32_t* sizes, uint32_t rank) {
  TRY(param->shape.count == rank);
  FOR_EACH(uint64_t, size, param->shape) TRY(size == *sizes++);
  return mtl_ok(l);
}

bool mtl_find_tile_params(mtl_loader* l, const mtl_TileConfig* config, mtl_tile_params* found) {
  const mtl_Convolution* conv = &config->op.conv;
  const mtl_TileQuantConfig* tqc = &config->tqc;
  const uint32_t kernels[] = {conv->output_channels, conv->input_channels / conv->groups,
                              conv->kernel_size.height, conv->kernel_size.width};
  mtl_Param param;
  NEED(mtl_find_param(l, &conv->weights, &param) && param.data_type == mtl_DATA_TYPE_INT8 &&
           has_shape(l, &param, kernels, 4),
       "config.op.conv.weights");
  *found = (mtl_tile_params){.weights = (uint32_t)param.offset};
  if (config->op.bias.field) {
    NEED(mtl_find_param(l, &config->op.bias, &param) && param.data_type == mtl_DATA_TYPE_INT32 &&
             has_shape(l, &param, kernels, 1),
         "config.op.bias");
    found->bias = (uint32_t)param.offset;
  }
  if (!tqc->has_table) return true;

  const uint32_t entries = (uint32_t)mtl_table_entries(tqc);
  const uint32_t shared[] = {1, entries}, own[] = {conv->output_channels, entries};
  const bool is_unsigned =
      mtl_is_unsigned(tqc->output_max, l->mapping.deployment.precision.activation_bits);
  NEED(mtl_find_param(l, &tqc->table.param, &param) &&
           (param.data_type == mtl_DATA_TYPE_INT8 ||
            (is_unsigned && param.data_type == mtl_DATA_TYPE_UINT8)),
       "config.tqc.table.param");
  found->table = (uint32_t)param.offset;
  found->has_column_tables = !has_shape(l, &param, shared, 2);
  NEED(!found->has_column_tables || has_shape(l, &param, own, 2), "config.tqc.table.param");
  return mtl_ok(l);
}

bool mtl_read_weights(mtl_loader* l, uint32_t offset, void* bytes, uint32_t count) {
  const mtl_file* file = &l->weights;
  TRY(mtl_ok(l));
  NEED((uint64_t)offset + count <= file->size, "");
  NEED_AS(MTL_ERROR_READ, file->read(file->context, l->weights_begin + offset, bytes, count) == 0,
          "");
  return true;
}
