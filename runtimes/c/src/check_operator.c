#include "checks.h"

#define MAX_MULTIPLIER (1u << 30)
#define MAX_SHIFT 61

static bool is_window(mtl_Extent size) {
  return mtl_within(size.height, 1, MTL_MAX_WINDOW) && mtl_within(size.width, 1, MTL_MAX_WINDOW);
}

static bool is_padding(mtl_Padding p) {
  return mtl_max(mtl_max(p.top, p.bottom), mtl_max(p.left, p.right)) <= MTL_MAX_WINDOW;
}

static bool is_image(mtl_Extent size, uint64_t channels) {
  return mtl_within(mtl_times(mtl_area(size), channels), 1, MTL_MAX_TENSOR_ELEMENTS);
}

static uint64_t spread(uint32_t count, uint32_t dilation) {
  return (uint64_t)(count - 1) * dilation + 1;
}

static uint64_t windows(uint64_t padded, uint64_t span, uint32_t stride) {
  return padded < span ? 0 : (padded - span) / stride + 1;
}

static bool check_conv(mtl_loader* l, const mtl_Convolution* c) {
  NEED(is_window(c->kernel_size) && mtl_area(c->kernel_size) <= MTL_MAX_WINDOW,
       "config.op.conv.kernel_size");
  NEED(is_window(c->strides), "config.op.conv.strides");
  NEED(is_window(c->dilation), "config.op.conv.dilation");
  NEED(is_window(c->input_dilation), "config.op.conv.input_dilation");
  NEED(is_padding(c->pads), "config.op.conv.pads");
  NEED(mtl_within(c->input_channels, 1, MTL_MAX_CHANNELS), "config.op.conv.input_channels");
  NEED(mtl_within(c->output_channels, 1, MTL_MAX_CHANNELS), "config.op.conv.output_channels");
  NEED(c->groups > 0 && c->input_channels % c->groups == 0 && c->output_channels % c->groups == 0,
       "config.op.conv.groups");
  NEED(is_image(c->input_size, c->input_channels), "config.op.conv.input_size");
  const uint64_t height =
      windows(spread(c->input_size.height, c->input_dilation.height) + c->pads.top + c->pads.bottom,
              spread(c->kernel_size.height, c->dilation.height), c->strides.height);
  const uint64_t width =
      windows(spread(c->input_size.width, c->input_dilation.width) + c->pads.left + c->pads.right,
              spread(c->kernel_size.width, c->dilation.width), c->strides.width);
  NEED(is_image(c->output_size, c->output_channels) && c->output_size.height == height &&
           c->output_size.width == width,
       "config.op.conv.output_size");
  return mtl_area(c->input_dilation) == 1 || mtl_use_feature(l, MTL_FEATURE_INPUT_DILATION);
}

typedef struct {
  uint32_t inputs, outputs, kernel, stride, before, after, counted_before, counted_after;
} pool_axis;

static pool_axis down(const mtl_Pooling* p) {
  return (pool_axis){p->input_size.height, p->output_size.height, p->kernel_size.height,
                     p->strides.height,    p->pads.top,           p->pads.bottom,
                     p->counted_pads.top,  p->counted_pads.bottom};
}

static pool_axis across(const mtl_Pooling* p) {
  return (pool_axis){p->input_size.width,  p->output_size.width, p->kernel_size.width,
                     p->strides.width,     p->pads.left,         p->pads.right,
                     p->counted_pads.left, p->counted_pads.right};
}

static bool check_pool_axis(mtl_loader* l, pool_axis a) {
  NEED(a.outputs == windows(a.inputs + a.before + a.after, a.kernel, a.stride),
       "config.op.pool.output_size");
  NEED(a.kernel > a.before && (a.outputs - 1) * a.stride < a.before + a.inputs,
       "config.op.pool.pads");
  NEED(a.counted_before <= a.before && a.counted_after <= a.after, "config.op.pool.counted_pads");
  return true;
}

static bool check_pool(mtl_loader* l, const mtl_Pooling* p, const mtl_Convolution* conv) {
  NEED(mtl_within(p->mode, 1, _mtl_PoolMode_MAX), "config.op.pool.mode");
  NEED(is_window(p->kernel_size), "config.op.pool.kernel_size");
  NEED(is_window(p->strides), "config.op.pool.strides");
  NEED(is_padding(p->pads), "config.op.pool.pads");
  NEED(mtl_same_extent(p->input_size, conv->output_size), "config.op.pool.input_size");
  NEED(is_image(p->output_size, conv->output_channels), "config.op.pool.output_size");
  return check_pool_axis(l, down(p)) && check_pool_axis(l, across(p));
}

static bool check_steps(mtl_loader* l, const mtl_OperatorConfig* op, bool* adds) {
  bool listed[mtl_TILE_STEP_RSZ + 1] = {false};
  mtl_TileStep last = mtl_TILE_STEP_UNSPECIFIED;
  FOR_EACH(mtl_TileStep, step, op->steps) {
    NEED(step > last && step <= mtl_TILE_STEP_RSZ, "config.op.steps");
    listed[last = step] = true;
  }
  NEED(listed[mtl_TILE_STEP_CONV] && op->has_conv, "config.op.conv");
  NEED(listed[mtl_TILE_STEP_BIAS] == (op->bias.field != NULL), "config.op.bias");
  NEED(listed[mtl_TILE_STEP_ACT] == op->has_act, "config.op.act");
  NEED(listed[mtl_TILE_STEP_POOL] == op->has_pool, "config.op.pool");
  NEED(listed[mtl_TILE_STEP_RSZ] == op->has_resize_scales, "config.op.resize_scales");
  *adds = listed[mtl_TILE_STEP_ADD];
  return mtl_ok(l);
}

bool mtl_check_operator(mtl_loader* l, const mtl_OperatorConfig* op, bool* adds) {
  const uint32_t channels = op->conv.output_channels, slopes = op->act.slopes.count;
  TRY(check_steps(l, op, adds) && check_conv(l, &op->conv));
  NEED(!op->has_act || mtl_within(op->act.mode, 1, _mtl_ActivationMode_MAX), "config.op.act.mode");
  NEED(op->act.mode != mtl_ACTIVATION_MODE_PRELU || slopes == 1 || slopes == channels,
       "config.op.act.slopes");
  if (op->has_pool) TRY(check_pool(l, &op->pool, &op->conv));
  NEED(!op->has_resize_scales ||
           (is_window(op->resize_scales) &&
            is_image(mtl_pooled_size(op), mtl_area(op->resize_scales) * channels)),
       "config.op.resize_scales");
  return true;
}

static bool is_rescale(mtl_Rescale r) {
  return r.multiplier <= MAX_MULTIPLIER && r.shift <= MAX_SHIFT;
}

// The share of window `at` in its divisor.
static uint32_t counted(const pool_axis* a, uint32_t at) {
  const uint32_t start = at * a->stride;
  return (uint32_t)(mtl_min(start + a->kernel, a->before + a->inputs + a->counted_after) -
                    mtl_max(start, a->before - a->counted_before));
}

// The next window that may count otherwise. Counts rise, stay level and fall.
static uint32_t next_window(const pool_axis* a, uint32_t at) {
  const uint32_t end = a->before + a->inputs + a->counted_after;
  const uint32_t first = a->before - a->counted_before;
  if (counted(a, at) < mtl_min(a->kernel, end - first)) return at + 1;
  const uint32_t last_level_start = a->kernel > end - first ? first : end - a->kernel;
  return last_level_start / a->stride + 1;
}

static bool has_divisor(mtl_loader* l, const mtl_TileQuantConfig* tqc, uint64_t divisor) {
  FOR_EACH(mtl_AverageRescale, entry, tqc->average_rescales) {
    if (entry.divisor == divisor) return true;
  }
  return false;
}

static bool check_averages(mtl_loader* l, const mtl_TileConfig* config, bool is_unsigned) {
  const mtl_TileQuantConfig* tqc = &config->tqc;
  const int64_t least = tqc->sum_min, largest = -least > tqc->sum_max ? -least : tqc->sum_max;
  const uint64_t magnitude = !tqc->has_table ? (uint64_t)largest : is_unsigned ? 255 : 128;
  uint32_t last = 0;
  FOR_EACH(mtl_AverageRescale, entry, tqc->average_rescales) {
    l->item_index = mtl_index(&entry_cursor);
    NEED(entry.divisor > last, "config.tqc.average_rescales[#].divisor");
    last = entry.divisor;
    NEED(is_rescale(entry.rescale) &&
             mtl_times(last * magnitude, entry.rescale.multiplier) <= (uint64_t)1 << 62,
         "config.tqc.average_rescales[#].rescale");
  }
  if (config->op.pool.mode != mtl_POOL_MODE_AVERAGE) return mtl_ok(l);
  const pool_axis rows = down(&config->op.pool), columns = across(&config->op.pool);
  for (uint32_t y = 0; y < rows.outputs; y = next_window(&rows, y)) {
    for (uint32_t x = 0; x < columns.outputs; x = next_window(&columns, x)) {
      NEED(has_divisor(l, tqc, (uint64_t)counted(&rows, y) * counted(&columns, x)),
           "config.tqc.average_rescales");
    }
  }
  return true;
}

bool mtl_check_arithmetic(mtl_loader* l, const mtl_TileConfig* config) {
  const mtl_TileQuantConfig* tqc = &config->tqc;
  const mtl_Precision* precision = &l->mapping.deployment.precision;
  const uint32_t columns = config->xbar_num_ochan, bits = precision->activation_bits;
  NEED(tqc->rescales.count == columns, "config.tqc.rescales");
  FOR_EACH(mtl_Rescale, rescale, tqc->rescales) {
    l->item_index = mtl_index(&rescale_cursor);
    NEED(is_rescale(rescale), "config.tqc.rescales[#]");
  }
  NEED(tqc->gather_multipliers.count == (config->has_gather_offset ? columns : 0),
       "config.tqc.gather_multipliers");
  FOR_EACH(uint32_t, multiplier, tqc->gather_multipliers) {
    NEED(multiplier <= MAX_MULTIPLIER, "config.tqc.gather_multipliers");
  }
  const bool is_unsigned = mtl_is_unsigned(tqc->output_max, bits);
  const bool is_narrowed = tqc->has_table || config->op.pool.mode == mtl_POOL_MODE_AVERAGE;
  NEED(mtl_fits(tqc->output_min, tqc->output_max, bits, is_unsigned), "config.tqc.output_min");
  NEED(mtl_fits(tqc->sum_min, tqc->sum_max, is_narrowed ? 32 : bits, is_unsigned && !is_narrowed),
       "config.tqc.sum_min");
  NEED(!tqc->has_table || mtl_table_entries(tqc) <= 1u << precision->table_bits,
       "config.tqc.table");
  if (is_unsigned) TRY(mtl_use_feature(l, MTL_FEATURE_UNSIGNED_ACTIVATIONS));
  return check_averages(l, config, is_unsigned);
}
