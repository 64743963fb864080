#include "bytes.h"
#include "checks.h"

#define FLOAT_ONE 0x3f800000u
#define FLOAT_INFINITY 0x7f800000u

// `elements` is 0 unless all sizes are known.
static bool is_tensor_info(mtl_loader* l, const mtl_TensorInfo* info, uint64_t* elements) {
  uint64_t extent = 1;
  bool is_known = info->has_shape;
  FOR_EACH(int64_t, size, info->shape.sizes) {
    TRY(size >= -1);
    is_known = is_known && size > 0;
    if (size > 0) extent = mtl_times(extent, (uint64_t)size);
  }
  const uint32_t rank = info->shape.sizes.count;
  *elements = is_known ? extent : 0;
  return rank <= MTL_MAX_TENSOR_RANK && extent <= MTL_MAX_TENSOR_ELEMENTS &&
         (!info->has_batch_axis || info->batch_axis < rank);
}

bool mtl_check_tensor_infos(mtl_loader* l, const mtl_list* infos, const char* field) {
  FOR_EACH(mtl_TensorInfo, info, *infos) {
    uint64_t elements;
    l->item_index = mtl_index(&info_cursor);
    NEED(is_tensor_info(l, &info, &elements), field);
  }
  return mtl_ok(l);
}

mtl_Extent mtl_bridge_picture(const mtl_Bridge* bridge) {
  return (mtl_Extent){.height = bridge->view.shape.height, .width = bridge->view.shape.width};
}

static bool check_view(mtl_loader* l, const mtl_Bridge* bridge) {
  const mtl_ImageView* view = &bridge->view;
  const mtl_DataType type = view->tensor.data_type;
  uint64_t elements;
  NEED(is_tensor_info(l, &view->tensor, &elements) && elements > 0, "view.tensor.shape");
  NEED(elements == mtl_times(mtl_area(mtl_bridge_picture(bridge)),
                             (uint64_t)view->images * view->shape.channels),
       "view");
  NEED(mtl_is_range(bridge->channels, view->shape.channels), "channels");
  if (!bridge->cut) {
    NEED(type == mtl_DATA_TYPE_FLOAT16 || type == mtl_DATA_TYPE_FLOAT32 ||
             type == mtl_DATA_TYPE_FLOAT64,
         "view.tensor.data_type");
    NEED(mtl_within(view->order, 1, _mtl_ElementOrder_MAX), "view.order");
    return true;
  }
  NEED(type == (bridge->cut == mtl_CUT_KIND_STREAM ? mtl_DATA_TYPE_FLOAT32 : mtl_DATA_TYPE_INT32),
       "view.tensor.data_type");
  NEED(view->order == mtl_ELEMENT_ORDER_CHANNELS_LAST, "view.order");
  NEED(mtl_width(bridge->channels) == view->shape.channels, "channels");
  return true;
}

static bool check_quant(mtl_loader* l, const mtl_Bridge* bridge) {
  const mtl_OperatorQuantConfig* quant = &bridge->quant;
  if (bridge->cut == mtl_CUT_KIND_PARTIAL_SUMS) {
    NEED(!bridge->has_quant, "quant");
    return mtl_use_feature(l, MTL_FEATURE_PARTIAL_SUMS);
  }
  NEED(mtl_within(quant->bits, 2, 8), "quant.bits");
  NEED(mtl_fits(quant->min, quant->max, quant->bits, mtl_is_unsigned(quant->max, quant->bits)),
       "quant");
  NEED(quant->scales.count == 1 ||
           (!bridge->cut && quant->scales.count == mtl_width(bridge->channels)),
       "quant.scales");
  // Comparing the bits keeps floating-point code out of the image.
  FOR_EACH(uint32_t, scale, quant->scales) {
    NEED(bridge->cut ? scale == FLOAT_ONE : scale > 0 && scale < FLOAT_INFINITY, "quant.scales");
  }
  return !mtl_is_unsigned(quant->max, l->mapping.deployment.precision.activation_bits) ||
         mtl_use_feature(l, MTL_FEATURE_UNSIGNED_ACTIVATIONS);
}

bool mtl_check_bridges(mtl_loader* l) {
  const mtl_Deployment* d = &l->mapping.deployment;
  FOR_EACH(mtl_Bridge, bridge, d->bridges) {
    const uint32_t id = mtl_index(&bridge_cursor);
    const uint32_t step = mtl_find_step(l->steps, d->schedule.count, true, bridge.segment);
    mtl_scope(l, MTL_BRIDGE_SCOPE, id);
    NEED(bridge.id == id, "id");
    NEED(mtl_within(bridge.direction, 1, _mtl_BridgeDirection_MAX), "direction");
    NEED(step != MTL_NONE, "segment");
    NEED(bridge.cut <= _mtl_CutKind_MAX, "cut");
    NEED(bridge.has_origin + (bridge.cut != 0) == (l->programs > 1), "origin");
    TRY(check_view(l, &bridge) && check_quant(l, &bridge));
    const uint32_t hash = mtl_hash_string(l, &bridge.view.tensor.name);
    l->bridges[id] = (mtl_bridge_entry){
        {bridge_cursor.item_begin, bridge_cursor.item_end, hash}, step, MTL_NONE};
  }
  return mtl_ok(l);
}

bool mtl_bridge_of(mtl_loader* l, const mtl_DeployedTile* tile, uint32_t id,
                   mtl_BridgeDirection direction, bool has_sums, const char* field,
                   mtl_Bridge* bridge) {
  NEED(id < l->mapping.deployment.bridges.count && mtl_get_bridge(l, id, bridge), field);
  NEED(bridge->direction == direction && bridge->segment == tile->segment, field);
  NEED((bridge->cut == mtl_CUT_KIND_PARTIAL_SUMS) == has_sums, field);
  return true;
}
