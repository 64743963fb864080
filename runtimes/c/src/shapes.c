#include "shapes.h"

bool mtl_within(uint64_t value, uint32_t least, uint32_t most) {
  return least <= value && value <= most;
}

uint64_t mtl_times(uint64_t a, uint64_t b) { return b && a > UINT64_MAX / b ? UINT64_MAX : a * b; }

bool mtl_is_range(mtl_ChannelRange range, uint32_t most) {
  return range.first < range.end && range.end <= most;
}

bool mtl_same_extent(mtl_Extent a, mtl_Extent b) {
  return a.height == b.height && a.width == b.width;
}

bool mtl_is_unsigned(int32_t most, uint32_t bits) { return most >= (int64_t)1 << (bits - 1); }

bool mtl_fits(int32_t least, int32_t most, uint32_t bits, bool is_unsigned) {
  const int64_t half = (int64_t)1 << (bits - 1), lowest = is_unsigned ? 0 : -half;
  return lowest <= least && least <= most && most < lowest + 2 * half;
}

uint64_t mtl_table_entries(const mtl_TileQuantConfig* tqc) {
  return (uint64_t)((int64_t)tqc->sum_max - tqc->sum_min + 1);
}

mtl_Rectangle mtl_whole(mtl_Extent size) {
  return (mtl_Rectangle){.height = size.height, .width = size.width};
}

bool mtl_same_rectangle(mtl_Rectangle a, mtl_Rectangle b) {
  return a.top == b.top && a.left == b.left && a.height == b.height && a.width == b.width;
}

static uint64_t bottom(mtl_Rectangle r) { return (uint64_t)r.top + r.height; }
static uint64_t right(mtl_Rectangle r) { return (uint64_t)r.left + r.width; }

uint64_t mtl_pixels(mtl_Rectangle r) { return (uint64_t)r.height * r.width; }

bool mtl_inside(mtl_Rectangle inner, mtl_Rectangle outer) {
  return mtl_pixels(inner) > 0 && inner.top >= outer.top && inner.left >= outer.left &&
         bottom(inner) <= bottom(outer) && right(inner) <= right(outer);
}

bool mtl_overlap(mtl_Rectangle a, mtl_Rectangle b) {
  return a.top < bottom(b) && b.top < bottom(a) && a.left < right(b) && b.left < right(a);
}

mtl_Extent mtl_pooled_size(const mtl_OperatorConfig* op) {
  return op->has_pool ? op->pool.output_size : op->conv.output_size;
}

static mtl_Rectangle resized(mtl_Rectangle r, const mtl_OperatorConfig* op) {
  if (!op->has_resize_scales) return r;
  const mtl_Extent by = op->resize_scales;
  return (mtl_Rectangle){.top = r.top * by.height,
                         .left = r.left * by.width,
                         .height = r.height * by.height,
                         .width = r.width * by.width};
}

mtl_Extent mtl_output_size(const mtl_OperatorConfig* op) {
  const mtl_Rectangle all = resized(mtl_whole(mtl_pooled_size(op)), op);
  return (mtl_Extent){.height = all.height, .width = all.width};
}

static mtl_Rectangle region(const mtl_TileConfig* root) {
  return root->has_region ? root->region : mtl_whole(mtl_pooled_size(&root->op));
}

mtl_Rectangle mtl_sent(const mtl_TileConfig* root) { return resized(region(root), &root->op); }

// A Conv or a Pool along one axis.
typedef struct {
  uint32_t inputs, outputs, kernel, stride, pad, dilation, input_dilation;
} step_axis;

// Replaces some outputs by the inputs that they read.
static void to_inputs(step_axis s, uint32_t* start, uint32_t* count) {
  uint64_t first = 0, last = s.inputs - 1;
  if (*count != s.outputs) {
    const uint64_t low = (uint64_t)*start * s.stride;
    const uint64_t high =
        low + (uint64_t)(*count - 1) * s.stride + (uint64_t)(s.kernel - 1) * s.dilation;
    first = mtl_min((mtl_max(low, s.pad) - s.pad + s.input_dilation - 1) / s.input_dilation, last);
    last = mtl_max(first, mtl_min((mtl_max(high, s.pad) - s.pad) / s.input_dilation, last));
  }
  *start = (uint32_t)first;
  *count = (uint32_t)(last - first + 1);
}

mtl_Rectangle mtl_summed(const mtl_TileConfig* root) {
  const mtl_Pooling* p = &root->op.pool;
  mtl_Rectangle r = region(root);
  if (!root->op.has_pool) return r;
  to_inputs((step_axis){p->input_size.height, p->output_size.height, p->kernel_size.height,
                        p->strides.height, p->pads.top, 1, 1},
            &r.top, &r.height);
  to_inputs((step_axis){p->input_size.width, p->output_size.width, p->kernel_size.width,
                        p->strides.width, p->pads.left, 1, 1},
            &r.left, &r.width);
  return r;
}

mtl_Rectangle mtl_read(const mtl_Convolution* c, const mtl_TileConfig* root) {
  mtl_Rectangle r = mtl_summed(root);
  to_inputs(
      (step_axis){c->input_size.height, c->output_size.height, c->kernel_size.height,
                  c->strides.height, c->pads.top, c->dilation.height, c->input_dilation.height},
      &r.top, &r.height);
  to_inputs((step_axis){c->input_size.width, c->output_size.width, c->kernel_size.width,
                        c->strides.width, c->pads.left, c->dilation.width, c->input_dilation.width},
            &r.left, &r.width);
  return r;
}

static uint32_t gcd(uint32_t a, uint32_t b) {
  while (b) {
    const uint32_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

// With g = gcd(stride, dilation), (pixel, k) reads what (pixel - dilation / g, k + stride / g)
// reads. It is counted only if that pair does not exist.
static uint32_t offsets_up_to(const mtl_pack_axis* a, uint64_t offset) {
  const uint32_t g = gcd(a->stride, a->dilation);
  const uint32_t repeated = a->kernel > a->stride / g ? a->kernel - a->stride / g : 0;
  uint32_t count = 0;
  for (uint32_t pixel = 0; pixel < a->pixels && pixel * a->stride <= offset; ++pixel) {
    const uint32_t end =
        (uint32_t)mtl_min(a->kernel, (offset - pixel * a->stride) / a->dilation + 1);
    const uint32_t first = pixel < a->dilation / g ? 0 : repeated;
    if (end > first) count += end - first;
  }
  return count;
}

static uint64_t last_offset(const mtl_pack_axis* a) {
  return (a->pixels - 1) * a->stride + (uint64_t)(a->kernel - 1) * a->dilation;
}

mtl_Extent mtl_pack_size(const mtl_TileConfig* config) {
  return config->has_pack ? config->pack : (mtl_Extent){1, 1};
}

mtl_pack mtl_pack_of(const mtl_TileConfig* config) {
  const mtl_Convolution* c = &config->op.conv;
  const mtl_Extent size = mtl_pack_size(config);
  mtl_pack pack = {{size.height, c->kernel_size.height, c->strides.height, c->dilation.height, 0},
                   {size.width, c->kernel_size.width, c->strides.width, c->dilation.width, 0}};
  pack.down.positions = offsets_up_to(&pack.down, last_offset(&pack.down));
  pack.across.positions = offsets_up_to(&pack.across, last_offset(&pack.across));
  return pack;
}

uint64_t mtl_pack_offset(const mtl_pack_axis* axis, uint32_t position) {
  uint64_t low = 0, high = last_offset(axis);
  while (low < high) {
    const uint64_t middle = low + (high - low) / 2;
    if (offsets_up_to(axis, middle) <= position) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

bool mtl_kernel_index(const mtl_pack_axis* axis, uint32_t pixel, uint64_t offset, uint32_t* k) {
  if (offset < pixel * axis->stride) return false;
  const uint64_t within = offset - pixel * axis->stride;
  *k = (uint32_t)(within / axis->dilation);
  return within % axis->dilation == 0 && within / axis->dilation < axis->kernel;
}

uint32_t mtl_columns(const mtl_TileConfig* config) {
  return (uint32_t)mtl_area(mtl_pack_size(config)) * config->xbar_num_ochan;
}
