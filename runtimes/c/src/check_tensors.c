#include "bytes.h"
#include "checks.h"
#include "params.h"

static uint32_t count_named(mtl_loader* l, const mtl_list* infos, const mtl_list* name) {
  uint32_t count = 0;
  FOR_EACH(mtl_TensorInfo, info, *infos) count += mtl_same_strings(l, &info.name, name);
  return count;
}

// Loads the first bridge from `id` on that carries the tensor.
static bool find_carrier(mtl_loader* l, const mtl_list* name, uint32_t* id, mtl_Bridge* bridge) {
  const uint32_t hash = mtl_hash_string(l, name);
  for (; *id < l->mapping.deployment.bridges.count; ++*id) {
    if (l->bridges[*id].at.hash != hash) continue;
    TRY(mtl_get_bridge(l, *id, bridge));
    if (mtl_same_strings(l, name, &bridge->view.tensor.name)) return true;
  }
  return false;
}

// Whether the host has the whole tensor before that step of the schedule.
static bool is_made(mtl_loader* l, const mtl_list* name, uint32_t step) {
  mtl_Param param;
  mtl_Bridge bridge;
  uint64_t channels = 0;
  if (count_named(l, &l->mapping.deployment.inputs, name)) return true;
  if (mtl_find_param(l, name, &param)) return true;
  for (uint32_t id = 0; find_carrier(l, name, &id, &bridge); ++id) {
    if (bridge.direction != mtl_BRIDGE_DIRECTION_TO_HOST || l->bridges[id].step >= step) continue;
    channels += mtl_width(bridge.channels);
    if (channels == bridge.view.shape.channels) return true;
  }
  FOR_EACH(mtl_HostSegment, segment, l->mapping.host_graph.segments) {
    if (mtl_find_step(l->steps, step, false, segment.id) == MTL_NONE) continue;
    if (count_named(l, &segment.outputs, name)) return true;
  }
  return false;
}

static bool are_made(mtl_loader* l, const mtl_list* infos, uint32_t step, const char* field) {
  FOR_EACH(mtl_TensorInfo, info, *infos) {
    l->item_index = mtl_index(&info_cursor);
    NEED(is_made(l, &info.name, step), field);
  }
  return mtl_ok(l);
}

static bool has_other_use(mtl_loader* l, const mtl_list* name) {
  const mtl_Deployment* d = &l->mapping.deployment;
  mtl_Param param;
  FOR_EACH(mtl_HostSegment, segment, l->mapping.host_graph.segments) {
    if (count_named(l, &segment.inputs, name)) return true;
    if (count_named(l, &segment.outputs, name)) return true;
  }
  return count_named(l, &d->inputs, name) || count_named(l, &d->outputs, name) ||
         mtl_find_param(l, name, &param);
}

static bool same_layout(const mtl_ImageView* a, const mtl_ImageView* b) {
  return a->tensor.data_type == b->tensor.data_type && a->order == b->order &&
         a->images == b->images && a->shape.channels == b->shape.channels &&
         a->shape.height == b->shape.height && a->shape.width == b->shape.width;
}

// Against the other bridges of its tensor.
static bool check_carrier(mtl_loader* l, const mtl_Bridge* own) {
  const mtl_list* name = &own->view.tensor.name;
  const bool fills = own->direction == mtl_BRIDGE_DIRECTION_TO_HOST;
  uint64_t channels = 0;
  uint32_t readers = 0;
  mtl_Bridge other;
  for (uint32_t id = 0; find_carrier(l, name, &id, &other); ++id) {
    NEED(other.cut == own->cut, "cut");
    if (own->cut) {
      NEED(same_layout(&own->view, &other.view), "view");
      NEED(other.quant.bits == own->quant.bits && other.quant.min == own->quant.min &&
               other.quant.max == own->quant.max,
           "quant");
    }
    if (other.direction != mtl_BRIDGE_DIRECTION_TO_HOST) {
      ++readers;
    } else if (fills) {
      NEED(same_layout(&own->view, &other.view), "view");
      NEED(id == own->id || other.channels.end <= own->channels.first ||
               own->channels.end <= other.channels.first,
           "channels");
      channels += mtl_width(other.channels);
    }
  }
  NEED(!fills || channels == own->view.shape.channels, "channels");
  NEED(own->cut != mtl_CUT_KIND_PARTIAL_SUMS || readers == 1, "cut");
  NEED(!own->cut || !has_other_use(l, name), "view.tensor.name");
  return mtl_ok(l);
}

static bool check_model_tensors(mtl_loader* l) {
  const mtl_Deployment* d = &l->mapping.deployment;
  mtl_scope(l, "deployment", 0);
  TRY(mtl_check_tensor_infos(l, &d->inputs, "inputs[#]"));
  TRY(mtl_check_tensor_infos(l, &d->outputs, "outputs[#]"));
  FOR_EACH(mtl_TensorInfo, input, d->inputs) {
    NEED(count_named(l, &d->inputs, &input.name) == 1, "inputs");
  }
  return are_made(l, &d->outputs, d->schedule.count, "outputs[#]");
}

bool mtl_check_tensors(mtl_loader* l) {
  const mtl_Deployment* d = &l->mapping.deployment;
  FOR_EACH(mtl_Bridge, bridge, d->bridges) {
    const uint32_t id = mtl_index(&bridge_cursor);
    mtl_scope(l, MTL_BRIDGE_SCOPE, id);
    TRY(check_carrier(l, &bridge));
    NEED(bridge.direction == mtl_BRIDGE_DIRECTION_TO_HOST ||
             is_made(l, &bridge.view.tensor.name, l->bridges[id].step),
         "view.tensor.name");
  }
  FOR_EACH(mtl_HostSegment, segment, l->mapping.host_graph.segments) {
    const uint32_t step = mtl_find_step(l->steps, d->schedule.count, false, segment.id);
    mtl_scope(l, "host_graph.segments[#]", segment.id);
    if (step != MTL_NONE) TRY(are_made(l, &segment.inputs, step, "inputs[#]"));
  }
  return check_model_tensors(l);
}
