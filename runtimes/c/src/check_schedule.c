#include "checks.h"

#define STEP_SCOPE "deployment.schedule[#]"

static bool check_host_segments(mtl_loader* l) {
  FOR_EACH(mtl_HostSegment, segment, l->mapping.host_graph.segments) {
    mtl_scope(l, "host_graph.segments[#]", mtl_index(&segment_cursor));
    NEED(segment.id == mtl_index(&segment_cursor), "id");
    TRY(mtl_check_tensor_infos(l, &segment.inputs, "inputs[#]"));
    TRY(mtl_check_tensor_infos(l, &segment.outputs, "outputs[#]"));
  }
  return mtl_ok(l);
}

bool mtl_check_schedule(mtl_loader* l) {
  TRY(check_host_segments(l));
  FOR_EACH(mtl_Segment, entry, l->mapping.deployment.schedule) {
    const uint32_t index = mtl_index(&entry_cursor);
    const bool on_device = entry.which_kind == mtl_Segment_device_tag;
    const uint32_t segment = on_device ? entry.kind.device : entry.kind.host;
    mtl_scope(l, STEP_SCOPE, index);
    NEED(entry.which_kind && mtl_find_step(l->steps, index, on_device, segment) == MTL_NONE, "");
    NEED(on_device || segment < l->mapping.host_graph.segments.count, "host");
    // With several programs, the segment's tiles say which.
    l->steps[index] = (mtl_step){segment, on_device && l->programs > 1 ? MTL_NONE : 0, on_device};
  }
  return mtl_ok(l);
}

bool mtl_check_programs(mtl_loader* l) {
  uint32_t seen = 0;
  if (l->programs == 1) return true;
  for (uint32_t index = 0; index < l->mapping.deployment.schedule.count; ++index) {
    const mtl_step* step = &l->steps[index];
    if (!step->on_device) continue;
    if (step->program == seen) ++seen;
    mtl_scope(l, STEP_SCOPE, index);
    NEED(step->program != MTL_NONE && step->program + 1 == seen, "");
  }
  mtl_scope(l, "deployment.programs[#]", seen);
  NEED(seen == l->programs, "");
  return true;
}
